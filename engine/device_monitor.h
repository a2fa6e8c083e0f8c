// The thread that measures devices at start-up, and probes those that have been set aside.

#ifndef POOLSERVE_ENGINE_DEVICE_MONITOR_H_
#define POOLSERVE_ENGINE_DEVICE_MONITOR_H_

#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <thread>

#include "engine/device.h"

namespace poolserve {

class DeviceMonitor {
 public:
  // The first device is the host.
  DeviceMonitor(std::span<const std::unique_ptr<Device>> devices, const EngineOptions& options);
  // Waits for a probe that has begun.
  ~DeviceMonitor();

 private:
  void Watch();
  absl::Status Examine(Device& device);

  const std::span<const std::unique_ptr<Device>> devices_;
  const EngineOptions& options_;
  std::mutex mutex_;
  std::condition_variable stop_requested_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_DEVICE_MONITOR_H_
