// Which device runs a request.

#ifndef POOLSERVE_ENGINE_DEVICE_CHOICE_H_
#define POOLSERVE_ENGINE_DEVICE_CHOICE_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/device.h"
#include "engine/plan_source.h"

namespace poolserve {

using Devices = std::span<const std::unique_ptr<Device>>;

struct Route {
  Device* device;
  std::shared_ptr<const PreparedPlan> plan;
};

inline bool IsAuto(const Placement& placement) {
  return placement.device.empty() || placement.device == "auto";
}

// The device that a placement names. For "auto" that is the first, the host.
absl::StatusOr<Device*> NamedDevice(Devices devices, const Placement& placement);

// "auto" looks at the request and at which of its inputs are resident, and never at the load, so
// that traffic cannot change a result's bits. `declined`, unless null, gets a reason for each
// device that "auto" passed over.
absl::StatusOr<Route> ChooseRoute(Devices devices, PlanSource& plans, const Request& request,
                                  std::vector<Explanation::Declined>* declined);

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_DEVICE_CHOICE_H_
