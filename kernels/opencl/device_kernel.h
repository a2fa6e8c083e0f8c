// An op as a series of launches. Nothing here calls OpenCL.

#ifndef POOLSERVE_KERNELS_OPENCL_DEVICE_KERNEL_H_
#define POOLSERVE_KERNELS_OPENCL_DEVICE_KERNEL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/core/backend.h"
#include "kernels/opencl/params.h"
#include "kernels/opencl/sources.h"

namespace poolserve::opencl {

struct DeviceLimits {
  int max_group_size;  // A power of two.
  int64_t local_bytes;
  int64_t max_buffer_bytes;
};

// One launch. It does not depend on the number of samples, so requests can share it.
struct Pass {
  Source source;
  Params params;
  int group_size;  // A power of two. It never changes a result's bits.

  bool operator==(const Pass& other) const;

  int Workers() const { return 1 << params.worker_bits; }
  int64_t Splits() const { return source == Source::kFold ? 1 << params.split_bits : 1; }
  int OutputLanes() const { return params.traits.lanes / params.traits.lane_group; }
  int64_t WorkItems(int64_t samples) const;
  int64_t LocalBytes() const;
};

class DeviceKernel : public Kernel {
 public:
  int64_t workspace_bytes() const override { return partial_bytes + norm_bytes; }
  double cost() const override { return work; }
  std::string drawback() const override { return why_not; }
  // Other sizes of the first pass's work-groups.
  std::vector<Variant> Variants() const override;

  std::vector<Pass> passes;
  int64_t samples = 0;
  bool narrow = false;  // Every index fits in 31 bits.
  int64_t partial_bytes = 0;
  int64_t norm_bytes = 0;
  double work = 0;
  std::string why_not;
};

Divisor MakeDivisor(int64_t value);

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_DEVICE_KERNEL_H_
