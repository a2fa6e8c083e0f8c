#include "engine/request_task.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

// Handing a request to another thread costs about as much as this many elements.
constexpr double kTinyCost = 1 << 16;

absl::Status CheckByteCount(const Input& input) {
  int64_t bytes = 0;
  for (const ByteRange range : input.tensor.ranges) bytes += std::ssize(range);
  if (bytes == ByteSize(input.tensor.type)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("input ", Quoted(input.name), " has ", bytes,
                                                 " bytes; ", ToString(input.tensor.type), " needs ",
                                                 ByteSize(input.tensor.type)));
}

absl::Status CheckDestinations(const Request& request, const Plan& plan) {
  for (const Destination& destination : request.destinations) {
    const auto invalid = [&](const auto&... parts) {
      return absl::InvalidArgumentError(
          absl::StrCat("destination ", Quoted(destination.name), parts...));
    };
    const auto output = std::ranges::find(plan.outputs, destination.name, &Plan::Output::name);
    if (output == plan.outputs.end()) return invalid(" is not the name of a pipeline");
    if (std::ranges::count(request.destinations, destination.name, &Destination::name) > 1) {
      return invalid(" is given twice");
    }
    const TensorType& type = plan.values[output->value];
    if (std::ssize(destination.memory) < ByteSize(type)) {
      return invalid(" has ", destination.memory.size(), " bytes; ", ToString(type), " needs ",
                     ByteSize(type));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RequestTask::Bind(std::shared_ptr<const PreparedPlan> prepared) {
  prepared_ = std::move(prepared);
  const Plan& plan = prepared_->plan;
  job_.plan = &plan;
  job_.kernels = prepared_->kernels;
  for (const Input& input : request_.inputs) {
    POOLSERVE_RETURN_IF_ERROR(CheckByteCount(input));
    job_.inputs.push_back(&input.tensor);
    job_.owners.push_back(&input.owner);
  }
  POOLSERVE_RETURN_IF_ERROR(CheckDestinations(request_, plan));
  batch_key = prepared_->batch_key;
  cost = prepared_->cost;
  max_batch_cost = prepared_->backend->max_batch_cost();
  bytes = prepared_->result_bytes;
  deadline = request_.deadline;
  cancelled = request_.cancelled;
  POOLSERVE_RETURN_IF_ERROR(LoadSegmentTables());
  tiny = cost <= kTinyCost && prepared_->backend->kind() == Backend::Kind::kHost;
  return CheckWork(cost, prepared_->max_work);
}

std::unique_ptr<Execution> RequestTask::Start(std::span<Task* const> batch) {
  absl::InlinedVector<Job*, 8> jobs;
  for (Task* task : batch) {
    auto& member = static_cast<RequestTask&>(*task);
    if (absl::Status status = member.PlaceOutputs(); !status.ok()) member.Fail(std::move(status));
    jobs.push_back(&member.job_);
  }
  return prepared_->backend->Start(jobs, pool_, threads_);
}

void RequestTask::Finish(const Report& report) {
  response_.device = prepared_->backend->name();
  response_.batch_size = report.batch_size;
  response_.queue_time = report.queue_time;
  response_.compute_time = report.compute_time;
  response_.kernel_seconds = job_.kernel_seconds > 0
                                 ? job_.kernel_seconds
                                 : std::chrono::duration<double>(report.compute_time).count();
}

absl::StatusOr<Response> RequestTask::TakeResponse() {
  if (failed()) return job_.status();
  return std::move(response_);
}

absl::Status RequestTask::LoadSegmentTables() {
  const std::vector<Op>& ops = prepared_->plan.ops;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (!ops[i].segments) continue;
    absl::StatusOr<SegmentTable> table = LoadSegmentTable(ops[i], job_.inputs, pool_);
    if (!table.ok()) return InContext(ops[i].label, table.status());
    bytes += static_cast<int64_t>(table->ranges.size_bytes() + table->indices.size_bytes());
    // A kernel's cost counts each position once, but spans may overlap.
    const auto length = static_cast<double>(std::max<int64_t>(ops[i].axes[1].size, 1));
    cost += prepared_->kernels[i]->cost() * std::max(table->covered / length - 1, 0.0);
    job_.segment_tables.resize(ops.size());
    job_.segment_tables[i] = *std::move(table);
  }
  return absl::OkStatus();
}

// Only now, so that a request in the queue holds no memory for its results.
absl::Status RequestTask::PlaceOutputs() {
  const Plan& plan = prepared_->plan;
  response_.outputs.reserve(plan.outputs.size());
  for (const auto& [name, value] : plan.outputs) {
    Output& output = response_.outputs.emplace_back(Output{name, plan.values[value]});
    const auto size = static_cast<size_t>(ByteSize(output.type));
    const auto destination = std::ranges::find(request_.destinations, name, &Destination::name);
    if (destination != request_.destinations.end()) {
      output.data = destination->memory.first(size);
    } else {
      POOLSERVE_ASSIGN_OR_RETURN(output.storage, pool_.Take(ByteSize(output.type)));
      output.data = {output.storage.get(), size};
    }
    job_.outputs.push_back(output.data.data());
  }
  return absl::OkStatus();
}

}  // namespace poolserve
