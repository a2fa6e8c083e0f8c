// poolserve.v1.PoolService.

#include <array>
#include <cmath>
#include <utility>

#include "formats/convert.h"
#include "formats/errors.h"
#include "kernels/core/status_macros.h"
#include "server/native_exchange.h"
#include "server/services.h"

namespace poolserve::server {
namespace {

using Flow = Method::Flow;
using Role = Method::Role;

absl::Status OnlyInFirstMessage(const char* field) {
  return absl::InvalidArgumentError(
      absl::StrCat(field, " must be in the call's first message, and in no other"));
}

class ChunkedRun : public Session {
 public:
  absl::Status Add(State& state, Call& call, Incoming message) {
    constexpr FieldPath kRequest{0, v1::RunChunkedRequest::kRequestFieldNumber};
    constexpr FieldPath kData{0, v1::RunChunkedRequest::kDataFieldNumber};
    // The ranges of the first message's inline inputs must stay valid.
    const Incoming& kept = message.position == 0 ? (first_ = std::move(message)) : message;
    v1::RunChunkedRequest rest;
    POOLSERVE_ASSIGN_OR_RETURN(const Payloads payloads,
                               ParseAround(kept.bytes.ranges(), std::array{kRequest, kData},
                                           state.options.limits.max_description_bytes, rest));
    const ByteRanges request = MergedPayload(payloads, kRequest);
    if (request.empty() == (kept.position == 0)) return OnlyInFirstMessage("request");
    if (!exchange_) {
      exchange_ = std::make_unique<NativeExchange>(state, call);
      POOLSERVE_ASSIGN_OR_RETURN(chunks_, exchange_->BeginChunked(request));
    }
    return chunks_->Append(LastPayload(payloads, kData));
  }

  void End(State& /*state*/, Call& /*call*/, Incoming end) {
    Exchange::Serve(std::move(exchange_), std::move(end));
  }

 private:
  Incoming first_;
  std::unique_ptr<NativeExchange> exchange_;
  Upload* chunks_ = nullptr;
};

class Put : public Session {
 public:
  absl::Status Add(State& state, Call& /*call*/, Incoming message) {
    constexpr FieldPath kData{0, v1::PutTensorRequest::kDataFieldNumber};
    v1::PutTensorRequest request;
    POOLSERVE_ASSIGN_OR_RETURN(const Payloads payloads,
                               ParseAround(message.bytes.ranges(), {&kData, 1},
                                           state.options.limits.max_description_bytes, request));
    if (request.has_tensor() != (message.position == 0)) return OnlyInFirstMessage("tensor");
    if (message.position == 0) {
      POOLSERVE_RETURN_IF_ERROR(Begin(state, request));
    } else if (request.lifetime_seconds() != 0) {
      return OnlyInFirstMessage("lifetime_seconds");
    }
    return tensor_->data.Append(LastPayload(payloads, kData));
  }

  void End(State& state, Call& call, Incoming end) { call.Answer(end.position, Store(state)); }

  // Nobody else could ever delete it.
  void Abandon() override {
    if (store_ != nullptr) store_->Delete(handle_, Clock::now()).IgnoreError();
  }

 private:
  absl::Status Begin(State& state, const v1::PutTensorRequest& request) {
    if (request.tensor().source_case() != v1::Tensor::SOURCE_NOT_SET) {
      return absl::InvalidArgumentError("tensor takes no source; send its bytes in the field data");
    }
    lifetime_ = std::chrono::duration<double>(request.lifetime_seconds());
    if (std::isnan(lifetime_.count()) || lifetime_.count() < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("lifetime_seconds is ", lifetime_.count(), "; it must be at least 0"));
    }
    POOLSERVE_ASSIGN_OR_RETURN(const TensorType type, TypeFromProto(request.tensor()));
    state.residents.DropExpired(Clock::now());
    POOLSERVE_ASSIGN_OR_RETURN(tensor_, state.residents.Allocate(type, state.admission.memory()));
    return absl::OkStatus();
  }

  absl::StatusOr<MessageWriter> Store(State& state) {
    POOLSERVE_RETURN_IF_ERROR(tensor_->data.CheckComplete());
    const bool expires = lifetime_.count() > 0 && lifetime_ < std::chrono::years(100);
    const Clock::time_point expiry =
        expires ? Clock::now() + std::chrono::duration_cast<Clock::duration>(lifetime_)
                : Clock::time_point::max();
    POOLSERVE_ASSIGN_OR_RETURN(handle_, state.residents.Add(std::move(tensor_), expiry));
    store_ = &state.residents;
    v1::PutTensorResponse response;
    response.set_handle(handle_);
    return MessageWriter(response);
  }

  std::shared_ptr<ResidentTensor> tensor_;
  std::chrono::duration<double> lifetime_{};
  ResidentStore* store_ = nullptr;
  std::string handle_;
};

template <typename UploadSession>
Method::Handler UploadHandler(State& state) {
  return [&state](Call& call, Incoming message) {
    const int64_t position = message.position;
    if (position == 0) {
      if (message.end_of_upload)
        return call.Answer(0, absl::InvalidArgumentError("the call had no message"));
      call.session = std::make_unique<UploadSession>();
    }
    auto& session = static_cast<UploadSession&>(*call.session);
    if (message.end_of_upload) return session.End(state, call, std::move(message));
    const absl::Status status = session.Add(state, call, std::move(message));
    if (status.ok()) return call.ContinueUpload();
    call.session.reset();
    call.Answer(position, status);
  };
}

Method::Handler RunHandler(State& state, bool on_stream) {
  return [&state, on_stream](Call& call, Incoming message) {
    Exchange::Serve(std::make_unique<NativeExchange>(state, call, on_stream), std::move(message));
  };
}

Method::Handler ExplainHandler(State& state) {
  return [&state](Call& call, Incoming message) {
    const auto response = NativeExchange(state, call).Explain(message.bytes.ranges());
    if (!response.ok()) return call.Answer(message.position, response.status());
    call.Answer(message.position, MessageWriter(*response));
  };
}

class ControlCalls {
 public:
  explicit ControlCalls(State& state) : state_(state) {}

  absl::Status GetInfo(const Call& call, const v1::GetInfoRequest& /*request*/,
                       v1::GetInfoResponse& info) {
    info.set_version(POOLSERVE_VERSION);
    info.set_threads(state_.options.engine.threads);
    for (const auto& backend : state_.engine->backends()) {
      v1::GetInfoResponse::Device& device = *info.add_devices();
      device.set_name(backend->name());
      device.set_description(backend->description());
      for (const Algorithm& algorithm : backend->algorithms())
        device.add_algorithms(algorithm.name);
    }
    for (const auto& [flag, value] : state_.limits) (*info.mutable_limits())[flag] = value;
    for (const auto& [name, model] : state_.models) *info.add_models() = model.info();
    info.set_shared_memory(call.offers_shared_memory);
    return absl::OkStatus();
  }

  absl::Status DeleteTensor(const Call& /*call*/, const v1::DeleteTensorRequest& request,
                            v1::DeleteTensorResponse& /*response*/) {
    return state_.residents.Delete(request.handle(), Clock::now());
  }

  absl::Status RegisterRegion(const Call& call, const v1::RegisterRegionRequest& request,
                              v1::RegisterRegionResponse& /*response*/) {
    POOLSERVE_RETURN_IF_ERROR(CheckSharedMemoryOffered(call.offers_shared_memory));
    return state_.regions.Register(
        {request.name(), request.key(), request.offset(), request.byte_size()});
  }

  absl::Status UnregisterRegion(const Call& call, const v1::UnregisterRegionRequest& request,
                                v1::UnregisterRegionResponse& /*response*/) {
    POOLSERVE_RETURN_IF_ERROR(CheckSharedMemoryOffered(call.offers_shared_memory));
    return state_.regions.Unregister(request.name());
  }

 private:
  State& state_;
};

}  // namespace

void AddNativeService(State& state, Methods& methods) {
  const std::string service = "/poolserve.v1.PoolService/";
  methods[service + "Run"] = {Flow::kUnary, Role::kRun, RunHandler(state, false)};
  methods[service + "RunStream"] = {Flow::kStream, Role::kRun, RunHandler(state, true)};
  methods[service + "RunChunked"] = {Flow::kUpload, Role::kRun, UploadHandler<ChunkedRun>(state)};
  methods[service + "PutTensor"] = {Flow::kUpload, Role::kStore, UploadHandler<Put>(state)};
  methods[service + "Explain"] = {Flow::kUnary, Role::kControl, ExplainHandler(state)};

  const auto calls = std::make_shared<ControlCalls>(state);
  const auto add = [&](const char* name, auto member) {
    methods[service + name] = {
        Flow::kUnary, Role::kControl,
        Immediate(state.options.limits.max_description_bytes, calls, member)};
  };
  add("GetInfo", &ControlCalls::GetInfo);
  add("DeleteTensor", &ControlCalls::DeleteTensor);
  add("RegisterRegion", &ControlCalls::RegisterRegion);
  add("UnregisterRegion", &ControlCalls::UnregisterRegion);
}

}  // namespace poolserve::server
