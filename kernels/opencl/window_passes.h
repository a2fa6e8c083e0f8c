// The algorithms for maxima and sums over sliding windows, which fold across and then down.

#ifndef POOLSERVE_KERNELS_OPENCL_WINDOW_PASSES_H_
#define POOLSERVE_KERNELS_OPENCL_WINDOW_PASSES_H_

#include "absl/status/status.h"
#include "kernels/core/plan.h"
#include "kernels/opencl/device_kernel.h"

namespace poolserve::opencl {

// Each adds its pass to `kernel`, or declines. `params` holds the op's arithmetic.

// Small windows, in registers: strip.cl.
absl::Status AddStripPass(const Op& op, Params params, const DeviceLimits& limits,
                          DeviceKernel& kernel);
// Larger ones, in local memory: tile.cl.
absl::Status AddTilePass(const Op& op, Params params, const DeviceLimits& limits,
                         DeviceKernel& kernel);

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_WINDOW_PASSES_H_
