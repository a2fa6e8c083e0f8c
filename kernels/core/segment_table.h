// The groups of a segment step, which come from data and so are checked for each request.

#ifndef POOLSERVE_KERNELS_CORE_SEGMENT_TABLE_H_
#define POOLSERVE_KERNELS_CORE_SEGMENT_TABLE_H_

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/core/buffer_pool.h"
#include "kernels/core/plan.h"

namespace poolserve {

struct SegmentTable {
  std::span<const Range> ranges;
  std::span<const int64_t> indices;  // Empty when the step has none.
  double covered = 0;                // The sum of the ranges' lengths.
  Buffer storage;
};

// Copies before it checks, because a client can still write to an input in shared memory.
absl::StatusOr<SegmentTable> LoadSegmentTable(const Op& op,
                                              std::span<const TensorView* const> inputs,
                                              BufferPool& pool);

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CORE_SEGMENT_TABLE_H_
