// Requests whose answers are known, which show whether a device works and how fast.

#ifndef POOLSERVE_ENGINE_DEVICE_PROBE_H_
#define POOLSERVE_ENGINE_DEVICE_PROBE_H_

#include "absl/status/statusor.h"
#include "engine/device.h"

namespace poolserve {

// A driver can list a device that cannot compile, so only a right result counts.
absl::Status Probe(Device& device);

absl::StatusOr<DeviceCosts> MeasureCosts(Device& device);

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_DEVICE_PROBE_H_
