#include "engine/engine.h"

#include <optional>
#include <utility>

#include "engine/device.h"
#include "engine/device_choice.h"
#include "engine/device_monitor.h"
#include "engine/plan_source.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

absl::Status CheckHasProgram(const Request& request) {
  if (request.program == nullptr) return absl::InvalidArgumentError("the request has no program");
  return absl::OkStatus();
}

// A request that waits for its profile, which takes too long for the caller's thread or a worker.
// It owns itself once a scheduler has accepted it.
class ProfiledTask : public Task {
 public:
  using Runner = std::function<absl::StatusOr<Response>(const Request&)>;

  ProfiledTask(Runner run, Request request, Engine::Callback done)
      : run_(std::move(run)), request_(std::move(request)), done_(std::move(done)) {
    deadline = request_.deadline;
    cancelled = request_.cancelled;
  }

  std::unique_ptr<Execution> Start(std::span<Task* const> /*batch*/) override {
    response_ = run_(request_);
    return nullptr;
  }
  void Fail(absl::Status status) override { response_ = std::move(status); }
  bool failed() const override { return !response_.ok(); }

  void Finish(const Report& report) override {
    const std::unique_ptr<ProfiledTask> self(this);
    if (response_.ok()) {
      response_->queue_time = report.queue_time + report.compute_time - response_->compute_time;
    }
    done_(std::move(response_));
  }

 private:
  const Runner run_;
  const Request request_;
  Engine::Callback done_;
  absl::StatusOr<Response> response_ = Response{};
};

}  // namespace

class Engine::Impl {
 public:
  Impl(EngineOptions engine_options, std::vector<std::unique_ptr<Backend>> engine_backends)
      : options(std::move(engine_options)),
        backends(std::move(engine_backends)),
        pool(std::make_shared<BufferPool>(options.max_idle_buffer_bytes)),
        plans(options) {
    for (const auto& backend : backends) {
      devices.push_back(std::make_unique<Device>(*backend, devices.empty(), options, *pool));
    }
    host_ = devices.front().get();
    monitor_.emplace(devices, options);
    profiles.emplace(SchedulerOptions{.max_tasks = options.max_queue_requests,
                                      .max_bytes = options.max_queue_bytes,
                                      .max_batch_size = 1,
                                      .now = options.now});
  }

  // Each of these may still hand work to those after it.
  ~Impl() {
    profiles.reset();
    monitor_.reset();
    for (size_t i = devices.size(); i-- > 0;) devices[i].reset();
  }

  absl::StatusOr<Route> Choose(const Request& request) {
    POOLSERVE_RETURN_IF_ERROR(CheckHasProgram(request));
    return ChooseRoute(devices, plans, request, nullptr);
  }

  absl::StatusOr<Response> Run(const Request& request) {
    POOLSERVE_ASSIGN_OR_RETURN(Route route, Choose(request));
    if (route.plan->awaits_profile) {
      // If that fails, the heuristic's plan serves, and shows whether the request itself is at
      // fault.
      auto tuned = plans.Tune(request, *route.device, *route.plan);
      if (tuned.ok()) route.plan = *std::move(tuned);
    }
    absl::StatusOr<Response> response = route.device->Run(request, std::move(route.plan));
    if (std::optional<Route> fallback = Fallback(request, *route.device, response.status())) {
      return fallback->device->Run(request, std::move(fallback->plan));
    }
    return response;
  }

  void Submit(Request request, Route route, int64_t held_bytes, Callback done) {
    Device& device = *route.device;
    device.Submit(std::move(request), std::move(route.plan), held_bytes,
                  [this, &device, held_bytes, done = std::move(done)](
                      Request& ended, absl::StatusOr<Response> response) mutable {
                    std::optional<Route> fallback = Fallback(ended, device, response.status());
                    if (!fallback) return done(std::move(response));
                    Submit(std::move(ended), *std::move(fallback), held_bytes, std::move(done));
                  });
  }

  // The host finishes a request for "auto" that another device has failed, or had no room for.
  std::optional<Route> Fallback(const Request& request, Device& device,
                                const absl::Status& outcome) {
    Device& host = *host_;
    if (outcome.ok() || &device == &host || !IsAuto(request.placement)) return std::nullopt;
    if (!absl::IsFailedPrecondition(outcome) && !absl::IsUnavailable(outcome) &&
        !absl::IsResourceExhausted(outcome)) {
      return std::nullopt;
    }
    auto plan = plans.Find(request, host.backend());
    if (!plan.ok()) return std::nullopt;
    device.NoteFallback();
    return Route{&host, *std::move(plan)};
  }

  const EngineOptions options;
  const std::vector<std::unique_ptr<Backend>> backends;
  const std::shared_ptr<BufferPool> pool;
  PlanSource plans;
  std::vector<std::unique_ptr<Device>> devices;
  std::optional<Scheduler> profiles;

 private:
  Device* host_ = nullptr;  // Its entry in `devices` is already null while it drains.
  std::optional<DeviceMonitor> monitor_;
};

Engine::Engine(const EngineOptions& options, std::vector<std::unique_ptr<Backend>> backends)
    : impl_(std::make_unique<Impl>(options, std::move(backends))) {}

Engine::~Engine() = default;

void Engine::Submit(Request request, Callback done, int64_t held_bytes) {
  absl::StatusOr<Route> route = impl_->Choose(request);
  if (!route.ok()) return done(route.status());
  if (!route->plan->awaits_profile) {
    return impl_->Submit(std::move(request), *std::move(route), held_bytes, std::move(done));
  }
  auto* const task = new ProfiledTask(std::bind_front(&Impl::Run, impl_.get()), std::move(request),
                                      std::move(done));
  task->bytes = held_bytes;
  if (absl::Status status = impl_->profiles->Submit(*task); !status.ok()) {
    task->Fail(std::move(status));
    task->Finish({});
  }
}

absl::StatusOr<Response> Engine::Run(const Request& request) { return impl_->Run(request); }

absl::StatusOr<Explanation> Engine::Explain(const Request& request) {
  POOLSERVE_RETURN_IF_ERROR(CheckHasProgram(request));
  POOLSERVE_ASSIGN_OR_RETURN(Device * device, NamedDevice(impl_->devices, request.placement));
  std::vector<Explanation::Declined> passed_over;
  if (!HasUnknownLength(request)) {
    POOLSERVE_ASSIGN_OR_RETURN(const Route route,
                               ChooseRoute(impl_->devices, impl_->plans, request, &passed_over));
    device = route.device;
  }
  POOLSERVE_ASSIGN_OR_RETURN(Explanation explanation,
                             impl_->plans.Explain(request, device->backend()));
  std::vector<Explanation::Declined>& declined = explanation.steps.front().declined;
  declined.insert(declined.end(), passed_over.begin(), passed_over.end());
  return explanation;
}

const EngineOptions& Engine::options() const { return impl_->options; }

std::span<const std::unique_ptr<Backend>> Engine::backends() const { return impl_->backends; }

EngineStats Engine::stats() const {
  EngineStats stats{.buffers = impl_->pool->stats()};
  const auto add = [&](const Scheduler::Load& load) {
    stats.queued_requests += load.tasks;
    stats.queued_bytes += load.bytes;
  };
  for (const auto& device : impl_->devices) add(device->load());
  add(impl_->profiles->load());
  impl_->plans.Report(stats);
  return stats;
}

DeviceStats Engine::device_stats(size_t backend) const { return impl_->devices[backend]->stats(); }

}  // namespace poolserve
