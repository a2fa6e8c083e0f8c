#include "engine/device_monitor.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "engine/device_probe.h"
#include "kernels/core/status_macros.h"

namespace poolserve {

DeviceMonitor::DeviceMonitor(std::span<const std::unique_ptr<Device>> devices,
                             const EngineOptions& options)
    : devices_(devices), options_(options) {
  const auto can_fail = [](const auto& device) {
    return device->backend().kind() != Backend::Kind::kHost;
  };
  if (std::ranges::any_of(devices, can_fail)) thread_ = std::thread([this] { Watch(); });
}

DeviceMonitor::~DeviceMonitor() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_requested_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void DeviceMonitor::Watch() {
  const auto pause = std::min<Clock::duration>(options_.probe_delay / 2, std::chrono::seconds(1));
  while (true) {
    for (const auto& device : devices_) {
      if (device->ProbeIsDue()) device->NoteProbe(Examine(*device));
      device->backend().Tidy();
    }
    std::unique_lock lock(mutex_);
    if (stop_requested_.wait_for(lock, pause, [this] { return stopping_; })) return;
  }
}

absl::Status DeviceMonitor::Examine(Device& device) {
  device.backend().Recover();
  POOLSERVE_RETURN_IF_ERROR(Probe(device));
  if (!device.is_rival()) return absl::OkStatus();
  for (Device* unmeasured : {devices_.front().get(), &device}) {
    if (unmeasured->has_costs()) continue;
    POOLSERVE_ASSIGN_OR_RETURN(const DeviceCosts costs, MeasureCosts(*unmeasured));
    unmeasured->set_costs(costs);
    options_.log({false, "device measured", unmeasured->backend().name(),
                  absl::StrFormat("%.3g s a request, %.3g s an element, %.3g s a byte moved",
                                  costs.per_request, costs.per_element, costs.per_byte_moved)});
  }
  return absl::OkStatus();
}

}  // namespace poolserve
