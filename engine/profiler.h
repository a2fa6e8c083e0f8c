// Times each op's candidates on a request's own data.

#ifndef POOLSERVE_ENGINE_PROFILER_H_
#define POOLSERVE_ENGINE_PROFILER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/device.h"

namespace poolserve {

// Blocks. Gives the name of the fastest candidate for each op of `prepared`.
absl::StatusOr<std::vector<std::string>> Profile(Device& device, const Request& request,
                                                 const PreparedPlan& prepared,
                                                 const Policy& policy);

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_PROFILER_H_
