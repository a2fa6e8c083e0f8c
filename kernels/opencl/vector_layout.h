// An op's data as [samples, axes..., columns], in vectors that a work item loads at once.

#ifndef POOLSERVE_KERNELS_OPENCL_VECTOR_LAYOUT_H_
#define POOLSERVE_KERNELS_OPENCL_VECTOR_LAYOUT_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "kernels/core/plan.h"
#include "kernels/opencl/params.h"

namespace poolserve::opencl {

struct VectorLayout {
  absl::InlinedVector<Axis, 4> axes;  // Never empty.
  int64_t columns = 1;
  int lanes = 1;
  int lane_group = 1;  // How many of a vector's lanes belong to one output.
  int64_t lane_index_stride = 0;
  int64_t column_index_stride = 0;

  // Vectors of outputs in one sample.
  int64_t Items() const;
  void WriteTo(Params& params) const;
};

// Vectors lie across the columns, and have up to 16 bytes and `max_lanes` elements.
VectorLayout AcrossColumns(const Op& op, int max_lanes);

// The same, but where there are no columns they lie along the last axis, if its windows allow.
VectorLayout WidestLayout(const Op& op, int max_lanes);

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_VECTOR_LAYOUT_H_
