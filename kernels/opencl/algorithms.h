// The ways to run an op on an OpenCL device.

#ifndef POOLSERVE_KERNELS_OPENCL_ALGORITHMS_H_
#define POOLSERVE_KERNELS_OPENCL_ALGORITHMS_H_

#include <vector>

#include "kernels/core/backend.h"
#include "kernels/opencl/device_kernel.h"

namespace poolserve::opencl {

// In order of preference. Their kernels are DeviceKernels.
std::vector<Algorithm> MakeAlgorithms(const DeviceLimits& limits);

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_ALGORITHMS_H_
