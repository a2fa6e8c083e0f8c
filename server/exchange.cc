#include "server/exchange.h"

#include <algorithm>
#include <utility>

#include "engine/shape_inference.h"
#include "formats/errors.h"
#include "kernels/core/status_macros.h"

namespace poolserve::server {

void Exchange::Serve(std::unique_ptr<Exchange> exchange, Incoming message) {
  Exchange& self = *exchange;
  self.incoming_ = std::move(message);
  absl::Status status = self.Decode(self.incoming_.bytes.ranges());
  if (status.ok()) status = self.CheckOverlaps();
  self.program_ = self.request_.program;
  self.device_ = self.request_.placement.device;
  if (!status.ok()) return self.Finish(std::move(status));

  self.request_.deadline = self.call_.deadline;
  self.request_.cancelled = &self.call_.cancelled;
  self.decode_time_ = Clock::now() - self.incoming_.received;
  self.state_.engine->Submit(
      std::move(self.request_),
      [owned = std::move(exchange)](absl::StatusOr<Response> result) mutable {
        Call& call = owned->call_;
        call.OnLoop([owned = std::move(owned), result = std::move(result)]() mutable {
          owned->Finish(std::move(result));
        });
      });
}

void Exchange::Finish(absl::StatusOr<Response> result) {
  const Clock::time_point start = Clock::now();
  for (const SharedUse& use : shared_) {
    if (absl::Status intact = use.place.CheckIntact(); !intact.ok()) result = std::move(intact);
  }
  const absl::StatusOr<MessageWriter> reply =
      result.ok() ? Encode(*result) : EncodeFailure(result.status());

  const Clock::time_point end = Clock::now();
  RequestRecord record{result.status().code(), program_.get(), device_, end - incoming_.received};
  if (result.ok()) {
    record.device = result->device;
    record.decode = decode_time_;
    record.queue = result->queue_time;
    record.compute = result->compute_time;
    record.encode = end - start;
    record.batch_size = result->batch_size;
  } else if (absl::IsCancelled(result.status()) && end >= call_.deadline) {
    record.code = absl::StatusCode::kDeadlineExceeded;
  }
  state_.metrics.Record(record);
  Observe(record);
  call_.request_recorded = true;
  // A client that has its reply may count on a deleted tensor's room being free.
  owners_.clear();
  call_.Answer(incoming_.position, reply);
}

absl::Status Exchange::CheckCounts(int64_t inputs, int64_t outputs) const {
  const Limits& limits = state_.options.engine.limits;
  const auto check = [](int64_t count, int64_t limit, const char* what, const char* flag) {
    if (count <= limit) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat("the request has ", count, " ", what,
                                                     "; the limit is ", limit, " (", flag, ")"));
  };
  POOLSERVE_RETURN_IF_ERROR(check(inputs, limits.max_inputs, "inputs", "--max-inputs"));
  return check(outputs, limits.max_pipelines, "outputs", "--max-pipelines");
}

absl::StatusOr<int64_t> Exchange::CheckedSize(const TensorType& type) const {
  POOLSERVE_ASSIGN_OR_RETURN(const int64_t size, CheckedByteSize(type));
  if (const int64_t limit = state_.options.limits.max_rank; std::ssize(type.shape) > limit) {
    return absl::ResourceExhaustedError(
        absl::StrCat("rank is ", type.shape.size(), "; the limit is ", limit, " (--max-rank)"));
  }
  return size;
}

absl::Status Exchange::AddInput(const std::string& name, TensorType type, ByteRanges ranges) {
  POOLSERVE_ASSIGN_OR_RETURN(const int64_t size, CheckedSize(type));
  if (TotalSize(ranges) != size) {
    return absl::InvalidArgumentError(absl::StrCat(
        "its data has ", TotalSize(ranges), " bytes, but ", ToString(type), " takes ", size));
  }
  request_.inputs.push_back({name, {std::move(type), std::move(ranges)}});
  return absl::OkStatus();
}

absl::Status Exchange::AddSharedInput(const std::string& name, TensorType type,
                                      const std::string& region, int64_t offset,
                                      int64_t stated_size) {
  POOLSERVE_RETURN_IF_ERROR(CheckSharedMemoryOffered(call_.offers_shared_memory));
  POOLSERVE_ASSIGN_OR_RETURN(const int64_t size, CheckedSize(type));
  POOLSERVE_ASSIGN_OR_RETURN(
      RegionBytes place,
      state_.regions.Find(region, offset, stated_size != 0 ? stated_size : size));
  shared_.push_back({name, std::move(place), false});
  return AddInput(name, std::move(type), {shared_.back().place.bytes});
}

absl::Status Exchange::AddDestination(const std::string& name, const std::string& region,
                                      int64_t offset, int64_t room) {
  POOLSERVE_RETURN_IF_ERROR(CheckSharedMemoryOffered(call_.offers_shared_memory));
  POOLSERVE_ASSIGN_OR_RETURN(
      RegionBytes place,
      state_.regions.Find(region, offset, room != 0 ? std::optional(room) : std::nullopt));
  request_.destinations.push_back({name, place.bytes});
  shared_.push_back({name, std::move(place), true});
  return absl::OkStatus();
}

absl::Status Exchange::UseModel(const Model& model) {
  request_.program = model.program();
  return model.Bind(request_.inputs);
}

std::vector<NamedType> Exchange::InputTypes() const {
  std::vector<NamedType> types;
  types.reserve(request_.inputs.size());
  for (const Input& input : request_.inputs) types.push_back({input.name, input.tensor.type});
  return types;
}

absl::Status Exchange::CheckOverlaps() {
  const auto check = [this] {
    for (const SharedUse& output : shared_) {
      for (const SharedUse& other : shared_) {
        if (output.is_output && &other != &output && output.place.Overlaps(other.place)) {
          return absl::InvalidArgumentError(
              absl::StrCat("in shared memory, output ", Quoted(output.name), " overlaps ",
                           other.is_output ? "output " : "input ", Quoted(other.name)));
        }
      }
    }
    return absl::OkStatus();
  };
  if (check().ok()) return absl::OkStatus();

  // A destination's room may be more than its output takes. Only the latter counts.
  POOLSERVE_ASSIGN_OR_RETURN(const auto outputs, InferOutputs(*request_.program, InputTypes()));
  for (SharedUse& use : shared_) {
    const auto output = std::ranges::find(outputs, use.name, &NamedType::name);
    if (!use.is_output || output == outputs.end()) continue;
    POOLSERVE_ASSIGN_OR_RETURN(const int64_t size, CheckedByteSize(output->type));
    use.place.bytes = use.place.bytes.first(std::min(size, std::ssize(use.place.bytes)));
  }
  return check();
}

void Exchange::AddOutputBytes(int field, Output& output, MessageWriter& writer) {
  const ByteRange bytes = output.data;
  writer.AddBytes(field, {&bytes, 1}, std::make_shared<Buffer>(std::move(output.storage)));
}

}  // namespace poolserve::server
