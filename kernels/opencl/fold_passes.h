// The algorithms that run on fold.cl, and so take any op. They differ in who shares an output.

#ifndef POOLSERVE_KERNELS_OPENCL_FOLD_PASSES_H_
#define POOLSERVE_KERNELS_OPENCL_FOLD_PASSES_H_

#include "absl/status/status.h"
#include "kernels/core/plan.h"
#include "kernels/opencl/device_kernel.h"

namespace poolserve::opencl {

// Each adds its passes to `kernel`, or declines. `params` holds the op's arithmetic.

// One work item for each vector of outputs.
absl::Status AddDirectPass(const Op& op, Params params, const DeviceLimits& limits,
                           DeviceKernel& kernel);
// Work items of one work-group: all of it for a long group, or a few for each of several short
// ones.
absl::Status AddWorkGroupPass(const Op& op, Params params, const DeviceLimits& limits,
                              DeviceKernel& kernel);
// Several work-groups, whose states a second launch merges.
absl::Status AddTwoStagePasses(const Op& op, Params params, const DeviceLimits& limits,
                               DeviceKernel& kernel);

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_FOLD_PASSES_H_
