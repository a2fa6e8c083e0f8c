#include "engine/engine.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/plan_cache.h"
#include "engine/planner.h"
#include "engine/scheduler.h"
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

// One request, from its checks to its response.
class RequestTask : public Task {
 public:
  RequestTask(const Request& request, BufferPool& pool, int threads)
      : request_(request), pool_(pool), threads_(threads) {}

  absl::Status Bind(std::shared_ptr<const PreparedPlan> prepared) {
    prepared_ = std::move(prepared);
    const Plan& plan = prepared_->plan;
    job_.plan = &plan;
    job_.kernels = prepared_->kernels;
    for (const Input& input : request_.inputs) {
      POOLSERVE_RETURN_IF_ERROR(CheckByteCount(input));
      job_.inputs.push_back(&input.tensor);
    }
    POOLSERVE_RETURN_IF_ERROR(CheckDestinations(request_, plan));
    batch_key = prepared_->batch_key;
    cost = prepared_->cost;
    max_batch_cost = prepared_->backend->max_batch_cost();
    bytes = prepared_->result_bytes;
    deadline = request_.deadline;
    cancelled = request_.cancelled;
    return LoadSegmentTables();
  }

  std::unique_ptr<Execution> Start(std::span<Task* const> batch) override {
    absl::InlinedVector<Job*, 8> jobs;
    for (Task* task : batch) {
      auto& member = static_cast<RequestTask&>(*task);
      if (absl::Status status = member.PlaceOutputs(); !status.ok()) member.Fail(std::move(status));
      jobs.push_back(&member.job_);
    }
    return prepared_->backend->Start(jobs, pool_, threads_);
  }

  void Fail(absl::Status status) override { job_.Fail(std::move(status)); }
  bool failed() const override { return job_.failed(); }

  void Finish(const Report& report) override {
    response_.device = prepared_->backend->name();
    response_.batch_size = report.batch_size;
    response_.queue_time = report.queue_time;
    response_.compute_time = report.compute_time;
  }

  absl::StatusOr<Response> TakeResponse() {
    if (failed()) return job_.status();
    return std::move(response_);
  }

 private:
  absl::Status LoadSegmentTables() {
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
  absl::Status PlaceOutputs() {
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

  const Request& request_;
  BufferPool& pool_;
  const int threads_;
  std::shared_ptr<const PreparedPlan> prepared_;
  Job job_;
  Response response_;
};

// Owns its request, and itself once the scheduler has accepted it.
class SubmittedTask : public RequestTask {
 public:
  SubmittedTask(Request request, Engine::Callback done, BufferPool& pool, int threads)
      : RequestTask(owned_request_, pool, threads),
        owned_request_(std::move(request)),
        done_(std::move(done)) {}

  const Request& request() const { return owned_request_; }
  void Refuse(absl::Status status) { done_(std::move(status)); }

  void Finish(const Report& report) override {
    const std::unique_ptr<SubmittedTask> self(this);
    RequestTask::Finish(report);
    done_(TakeResponse());
  }

 private:
  Request owned_request_;
  Engine::Callback done_;
};

}  // namespace

class Engine::Impl {
 public:
  Impl(const EngineOptions& engine_options, std::vector<std::unique_ptr<Backend>> devices)
      : options(engine_options),
        backends(std::move(devices)),
        pool(std::make_shared<BufferPool>(options.max_idle_buffer_bytes)),
        planner(options.limits, backends),
        plans(options.max_cached_plans),
        scheduler({.threads = options.threads,
                   .max_tasks = options.max_queue_requests,
                   .max_bytes = options.max_queue_bytes,
                   .max_batch_size = options.max_batch_size}) {}

  absl::Status Prepare(const Request& request, RequestTask& task) {
    POOLSERVE_ASSIGN_OR_RETURN(std::shared_ptr<const PreparedPlan> prepared, FindPlan(request));
    const bool on_host = prepared->backend == backends.front().get();
    POOLSERVE_RETURN_IF_ERROR(task.Bind(std::move(prepared)));
    task.tiny = on_host && task.cost <= kTinyCost;
    return planner.CheckWork(task.cost);
  }

  const EngineOptions options;
  const std::vector<std::unique_ptr<Backend>> backends;
  const std::shared_ptr<BufferPool> pool;
  const Planner planner;
  PlanCache plans;
  Scheduler scheduler;  // Last, so that its tasks end before anything that they use.

 private:
  absl::StatusOr<std::shared_ptr<const PreparedPlan>> FindPlan(const Request& request) {
    if (request.program == nullptr) return absl::InvalidArgumentError("the request has no program");
    std::string key;
    key.reserve(request.program->fingerprint().size() + 256);
    StartPlanKey(*request.program, request.placement, key);
    for (const Input& input : request.inputs) AddToPlanKey(input.name, input.tensor.type, key);
    if (auto cached = plans.Find(key)) return cached;

    std::vector<NamedType> types;
    for (const Input& input : request.inputs) types.push_back({input.name, input.tensor.type});
    POOLSERVE_ASSIGN_OR_RETURN(std::shared_ptr<const PreparedPlan> prepared,
                               planner.Prepare(*request.program, types, request.placement));
    plans.Add(std::move(key), prepared);
    return prepared;
  }
};

Engine::Engine(const EngineOptions& options, std::vector<std::unique_ptr<Backend>> backends)
    : impl_(std::make_unique<Impl>(options, std::move(backends))) {}

Engine::~Engine() = default;

void Engine::Submit(Request request, Callback done, int64_t held_bytes) {
  auto task = std::make_unique<SubmittedTask>(std::move(request), std::move(done), *impl_->pool,
                                              impl_->options.threads);
  absl::Status status = impl_->Prepare(task->request(), *task);
  if (status.ok()) {
    task->bytes += held_bytes;
    SubmittedTask* const submitted = task.release();
    status = impl_->scheduler.Submit(*submitted);
    if (status.ok()) return;
    task.reset(submitted);
  }
  task->Refuse(std::move(status));
}

absl::StatusOr<Response> Engine::Run(const Request& request) {
  RequestTask task(request, *impl_->pool, impl_->options.threads);
  POOLSERVE_RETURN_IF_ERROR(impl_->Prepare(request, task));
  POOLSERVE_RETURN_IF_ERROR(impl_->scheduler.Run(task));
  return task.TakeResponse();
}

absl::StatusOr<Explanation> Engine::Explain(const Program& program,
                                            std::span<const NamedType> inputs,
                                            const Placement& placement) {
  return impl_->planner.Explain(program, inputs, placement);
}

const EngineOptions& Engine::options() const { return impl_->options; }

std::span<const std::unique_ptr<Backend>> Engine::backends() const { return impl_->backends; }

EngineStats Engine::stats() const {
  const Scheduler::Load load = impl_->scheduler.load();
  EngineStats stats{
      .queued_requests = load.tasks, .queued_bytes = load.bytes, .buffers = impl_->pool->stats()};
  impl_->plans.Report(stats);
  return stats;
}

}  // namespace poolserve
