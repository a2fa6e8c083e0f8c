#include "server/native_exchange.h"

#include <algorithm>
#include <array>

#include "formats/convert.h"
#include "formats/errors.h"
#include "kernels/core/status_macros.h"

namespace poolserve::server {
namespace {

constexpr FieldPath kInputData{v1::RunRequest::kInputsFieldNumber, v1::Tensor::kDataFieldNumber};
constexpr FieldPath kPipelines{0, v1::RunRequest::kPipelinesFieldNumber};

absl::Status InInput(const v1::Tensor& input, const absl::Status& status) {
  return status.ok() ? status : InContext("input " + Quoted(input.name()), status);
}

}  // namespace

absl::Status NativeExchange::Parse(std::span<const ByteRange> bytes) {
  const int64_t limit = state_.options.limits.max_description_bytes;
  POOLSERVE_ASSIGN_OR_RETURN(
      payloads_, ParseAround(bytes, std::array{kInputData, kPipelines}, limit, message_));
  parsed_ = true;
  POOLSERVE_RETURN_IF_ERROR(CheckCounts(message_.inputs_size(), message_.destinations_size()));
  POOLSERVE_ASSIGN_OR_RETURN(request_.placement, PlacementFromProto(message_));

  std::string pipelines;
  for (const Payload& payload : payloads_) {
    if (payload.field != kPipelines) continue;
    const int64_t size = TotalSize(payload.ranges);
    if (std::ssize(pipelines) + size > limit) return DescriptionTooLong(limit);
    AppendFieldHeader(kPipelines.number, size, pipelines);
    AppendRanges(payload.ranges, pipelines);
  }
  if (message_.model().empty()) {
    POOLSERVE_ASSIGN_OR_RETURN(request_.program, state_.programs.FromWire(pipelines));
  } else if (pipelines.empty()) {
    POOLSERVE_ASSIGN_OR_RETURN(model_, FindModel(state_.models, message_.model()));
  } else {
    return absl::InvalidArgumentError("the request has both a model and pipelines; give only one");
  }
  return absl::OkStatus();
}

absl::Status NativeExchange::Decode(std::span<const ByteRange> bytes) {
  if (chunks_) return chunks_->CheckComplete();
  POOLSERVE_RETURN_IF_ERROR(Parse(bytes));
  return DecodeTensors();
}

absl::Status NativeExchange::DecodeTensors() {
  request_.inputs.reserve(message_.inputs_size());
  for (int i = 0; i < message_.inputs_size(); ++i) {
    POOLSERVE_RETURN_IF_ERROR(InInput(message_.inputs(i), DecodeInput(i)));
  }
  for (const v1::Destination& destination : message_.destinations()) {
    const v1::RegionSlice& slice = destination.shared();
    const absl::Status status =
        AddDestination(destination.name(), slice.region(), slice.offset(), slice.byte_size());
    if (!status.ok()) return InContext("destination " + Quoted(destination.name()), status);
  }
  return model_ != nullptr ? UseModel(*model_) : absl::OkStatus();
}

absl::Status NativeExchange::DecodeInput(int index) {
  const v1::Tensor& input = message_.inputs(index);
  if (input.has_handle()) return AddResident(input);
  POOLSERVE_ASSIGN_OR_RETURN(TensorType type, TypeFromProto(input));
  if (input.has_shared()) {
    const v1::RegionSlice& slice = input.shared();
    return AddSharedInput(input.name(), std::move(type), slice.region(), slice.offset(),
                          slice.byte_size());
  }
  ByteRanges ranges;
  if (input.has_data()) ranges = LastPayload(payloads_, kInputData, index);
  if (input.chunked()) {
    if (!chunks_) return absl::InvalidArgumentError("chunked is only for the call RunChunked");
    ranges = {unclaimed_chunks_.first(ByteSize(type))};
    unclaimed_chunks_ = unclaimed_chunks_.subspan(ranges.front().size());
  }
  return AddInput(input.name(), std::move(type), std::move(ranges));
}

absl::Status NativeExchange::AddResident(const v1::Tensor& input) {
  POOLSERVE_ASSIGN_OR_RETURN(const auto stored,
                             state_.residents.Find(input.handle(), Clock::now()));
  if (input.dtype() != v1::DTYPE_UNSPECIFIED || input.shape_size() > 0 ||
      input.has_quantization()) {
    POOLSERVE_ASSIGN_OR_RETURN(const TensorType stated, TypeFromProto(input));
    if (stated != stored->type) {
      return absl::InvalidArgumentError(
          absl::StrCat("its dtype, shape or quantization is not that of the resident tensor, ",
                       ToString(stored->type), "; leave all three out"));
    }
  }
  owners_.push_back(stored);
  POOLSERVE_RETURN_IF_ERROR(AddInput(input.name(), stored->type, {stored->data.bytes()}));
  request_.inputs.back().owner = stored;
  return absl::OkStatus();
}

absl::StatusOr<int64_t> NativeExchange::ChunkedSize(const v1::Tensor& input) const {
  if (!input.chunked()) return 0;
  POOLSERVE_ASSIGN_OR_RETURN(const TensorType type, TypeFromProto(input));
  return CheckedSize(type);
}

absl::StatusOr<Upload*> NativeExchange::BeginChunked(std::span<const ByteRange> bytes) {
  POOLSERVE_RETURN_IF_ERROR(Parse(bytes));
  Quota& memory = state_.admission.memory();
  int64_t total = 0;
  for (const v1::Tensor& input : message_.inputs()) {
    const absl::StatusOr<int64_t> size = ChunkedSize(input);
    POOLSERVE_RETURN_IF_ERROR(InInput(input, size.status()));
    if (total <= memory.capacity())
      total += *size;  // Past that it is refused, and cannot overflow.
  }
  POOLSERVE_ASSIGN_OR_RETURN(chunks_, Upload::Create(total, memory));
  unclaimed_chunks_ = chunks_->bytes();
  POOLSERVE_RETURN_IF_ERROR(DecodeTensors());

  // A wrong request is refused now, not after gigabytes have been sent.
  POOLSERVE_RETURN_IF_ERROR(state_.engine->Explain(request_).status());
  return &*chunks_;
}

absl::Status NativeExchange::AddTypeToExplain(const v1::Tensor& input) {
  if (input.has_handle()) return AddResident(input);
  TensorView tensor;
  POOLSERVE_ASSIGN_OR_RETURN(tensor.type, TypeFromProto(input));
  request_.inputs.push_back({input.name(), std::move(tensor)});
  return absl::OkStatus();
}

absl::StatusOr<v1::ExplainResponse> NativeExchange::Explain(std::span<const ByteRange> bytes) {
  POOLSERVE_RETURN_IF_ERROR(Parse(bytes));
  for (const v1::Tensor& input : message_.inputs()) {
    POOLSERVE_RETURN_IF_ERROR(InInput(input, AddTypeToExplain(input)));
  }
  if (model_ != nullptr) {
    for (const NamedType& declared : model_->inputs()) {
      if (std::ranges::count(request_.inputs, declared.name, &Input::name) == 0) {
        request_.inputs.push_back({declared.name, {declared.type}});
      }
    }
    POOLSERVE_RETURN_IF_ERROR(UseModel(*model_));
  }
  POOLSERVE_ASSIGN_OR_RETURN(const Explanation explanation, state_.engine->Explain(request_));
  return ExplanationToProto(explanation);
}

MessageWriter NativeExchange::Encode(Response& response) {
  using Seconds = std::chrono::duration<double>;
  v1::RunResponse head;
  head.set_id(message_.id());
  head.set_device(response.device);
  head.set_batch_size(response.batch_size);
  head.set_queue_seconds(Seconds(response.queue_time).count());
  head.set_compute_seconds(Seconds(response.compute_time).count());
  MessageWriter reply(head);
  for (Output& output : response.outputs) {
    v1::Tensor tensor;
    tensor.set_name(output.name);
    TypeToProto(output.type, tensor);
    for (const v1::Destination& destination : message_.destinations()) {
      if (destination.name() != output.name) continue;
      *tensor.mutable_shared() = destination.shared();
      tensor.mutable_shared()->set_byte_size(ByteSize(output.type));
    }
    MessageWriter writer(tensor);
    if (!tensor.has_shared()) AddOutputBytes(v1::Tensor::kDataFieldNumber, output, writer);
    reply.AddMessage(v1::RunResponse::kOutputsFieldNumber, writer);
  }
  return reply;
}

absl::StatusOr<MessageWriter> NativeExchange::EncodeFailure(const absl::Status& failure) {
  // Without its id, the client could not tell which request had failed.
  if (!on_stream_ || !parsed_) return failure;
  v1::RunResponse reply;
  reply.set_id(message_.id());
  reply.mutable_error()->set_code(failure.raw_code());
  reply.mutable_error()->set_message(std::string(failure.message()));
  return MessageWriter(reply);
}

}  // namespace poolserve::server
