#include "engine/device.h"

#include <algorithm>
#include <utility>

#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

// Threads that feed a device. With two, one batch's transfers overlap the other's kernels.
constexpr int kFeedingThreads = 2;
constexpr int kLongestProbeDelay = 32;  // In first delays.

}  // namespace

// Owns its request, and itself once the scheduler has accepted it.
class Device::SubmittedTask : public RequestTask {
 public:
  SubmittedTask(Device& device, Request request, Callback done)
      : RequestTask(request_, device.pool_, device.threads_),
        device_(device),
        request_(std::move(request)),
        done_(std::move(done)) {}

  void Refuse(absl::Status status) { done_(request_, std::move(status)); }

  void Finish(const Report& report) override {
    const std::unique_ptr<SubmittedTask> self(this);
    RequestTask::Finish(report);
    done_(request_, device_.Conclude(*this));
  }

 private:
  Device& device_;
  Request request_;
  Callback done_;
};

Device::Device(Backend& backend, bool is_first, const EngineOptions& options, BufferPool& pool)
    : backend_(backend),
      options_(options),
      pool_(pool),
      threads_(backend.kind() == Backend::Kind::kHost ? options.threads : kFeedingThreads),
      is_rival_(!is_first && (backend.kind() == Backend::Kind::kAccelerator ||
                              options.device_costs.contains(backend.name()))),
      health_(is_rival_ ? Health::kUnproven : Health::kReady),
      scheduler_({.threads = threads_,
                  .max_tasks = options.max_queue_requests,
                  .max_bytes = options.max_queue_bytes,
                  .max_batch_size = options.max_batch_size,
                  .now = options.now}) {
  const auto given = options.device_costs.find(backend.name());
  if (given != options.device_costs.end()) costs_ = given->second;
}

absl::StatusOr<Response> Device::Run(const Request& request,
                                     std::shared_ptr<const PreparedPlan> plan) {
  RequestTask task(request, pool_, threads_);
  POOLSERVE_RETURN_IF_ERROR(task.Bind(std::move(plan)));
  POOLSERVE_RETURN_IF_ERROR(scheduler_.Run(task));
  return Conclude(task);
}

void Device::Submit(Request request, std::shared_ptr<const PreparedPlan> plan, int64_t held_bytes,
                    Callback done) {
  auto task = std::make_unique<SubmittedTask>(*this, std::move(request), std::move(done));
  absl::Status status = task->Bind(std::move(plan));
  if (status.ok()) {
    task->bytes += held_bytes;
    SubmittedTask* const submitted = task.release();
    status = scheduler_.Submit(*submitted);
    if (status.ok()) return;
    task.reset(submitted);
  }
  task->Refuse(std::move(status));
}

absl::StatusOr<Response> Device::Conclude(RequestTask& task) {
  absl::StatusOr<Response> response = task.TakeResponse();
  if (response.ok() || backend_.kind() == Backend::Kind::kHost) return response;
  if (absl::IsFailedPrecondition(response.status()) || absl::IsUnavailable(response.status())) {
    const std::lock_guard lock(mutex_);
    ++failures_;
    if (health_ != Health::kSetAside) SetAside(response.status());
  }
  return response;
}

std::optional<DeviceCosts> Device::costs() const {
  const std::lock_guard lock(mutex_);
  return health_ == Health::kReady ? costs_ : std::nullopt;
}

void Device::set_costs(const DeviceCosts& costs) {
  const std::lock_guard lock(mutex_);
  costs_ = costs;
}

bool Device::has_costs() const {
  const std::lock_guard lock(mutex_);
  return costs_.has_value();
}

bool Device::ProbeIsDue() const {
  const std::lock_guard lock(mutex_);
  return health_ != Health::kReady && options_.now() >= next_probe_;
}

void Device::NoteProbe(const absl::Status& outcome) {
  const std::lock_guard lock(mutex_);
  if (!outcome.ok()) return SetAside(outcome);
  health_ = Health::kReady;
  probe_delay_ = {};
  options_.log({false, "device ready", backend_.name(), ""});
}

void Device::SetAside(const absl::Status& cause) {
  health_ = Health::kSetAside;
  probe_delay_ =
      std::clamp(2 * probe_delay_, options_.probe_delay, kLongestProbeDelay * options_.probe_delay);
  next_probe_ = options_.now() + probe_delay_;
  options_.log({true, "device set aside", backend_.name(), std::string(cause.message())});
}

DeviceStats Device::stats() const {
  const BackendStats backend = backend_.stats();
  const std::lock_guard lock(mutex_);
  return {health_ == Health::kSetAside, failures_, fallbacks_, backend};
}

}  // namespace poolserve
