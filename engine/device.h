// A backend as the engine holds it: with a queue of its own, and a state of health.

#ifndef POOLSERVE_ENGINE_DEVICE_H_
#define POOLSERVE_ENGINE_DEVICE_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "engine/planner.h"
#include "engine/request_task.h"
#include "engine/scheduler.h"

namespace poolserve {

// Thread-safe. Each device has its own threads, so that one that compiles or hangs delays no other.
class Device {
 public:
  Device(Backend& backend, bool is_first, const EngineOptions& options, BufferPool& pool);

  // Blocks, and works in the place of one of the device's threads meanwhile.
  absl::StatusOr<Response> Run(const Request& request, std::shared_ptr<const PreparedPlan> plan);
  // Calls `done` exactly once, and gives it the request back.
  using Callback = absl::AnyInvocable<void(Request&, absl::StatusOr<Response>)>;
  void Submit(Request request, std::shared_ptr<const PreparedPlan> plan, int64_t held_bytes,
              Callback done);

  // Whether "auto" could ever prefer it to the first device, the host.
  bool is_rival() const { return is_rival_; }
  // Empty until they are known, and while the device is set aside.
  std::optional<DeviceCosts> costs() const;
  void set_costs(const DeviceCosts& costs);
  bool has_costs() const;

  // A fault sets the device aside until a probe passes. A rival is also probed before its first
  // use.
  bool ProbeIsDue() const;
  void NoteProbe(const absl::Status& outcome);
  void NoteFallback() { ++fallbacks_; }

  Backend& backend() const { return backend_; }
  Scheduler::Load load() const { return scheduler_.load(); }
  DeviceStats stats() const;

 private:
  class SubmittedTask;
  enum class Health : uint8_t { kUnproven, kReady, kSetAside };

  absl::StatusOr<Response> Conclude(RequestTask& task);
  void SetAside(const absl::Status& cause);

  Backend& backend_;
  const EngineOptions& options_;
  BufferPool& pool_;
  const int threads_;
  const bool is_rival_;
  std::atomic<int64_t> fallbacks_ = 0;

  mutable std::mutex mutex_;
  std::optional<DeviceCosts> costs_;
  Health health_;
  int64_t failures_ = 0;
  Clock::duration probe_delay_{};
  Clock::time_point next_probe_ = Clock::time_point::min();

  Scheduler scheduler_;  // Last, so that its tasks end before anything that they use.
};

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_DEVICE_H_
