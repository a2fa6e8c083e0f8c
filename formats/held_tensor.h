// A tensor view together with whatever keeps its bytes alive.

#ifndef POOLSERVE_FORMATS_HELD_TENSOR_H_
#define POOLSERVE_FORMATS_HELD_TENSOR_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include "kernels/core/tensor.h"

namespace poolserve {

using ByteRanges = decltype(TensorView::ranges);

// Copies share the bytes.
struct HeldTensor {
  TensorView view;
  std::shared_ptr<const void> owner;  // Null when the bytes are borrowed.
};

inline int64_t TotalSize(std::span<const ByteRange> ranges) {
  size_t size = 0;
  for (const ByteRange range : ranges) size += range.size();
  return static_cast<int64_t>(size);
}

// Joins the ranges at `destination`, which has room for TotalSize(ranges) bytes.
inline void Gather(std::span<const ByteRange> ranges, void* destination) {
  auto* next = static_cast<std::byte*>(destination);
  for (const ByteRange range : ranges) next = std::copy(range.begin(), range.end(), next);
}

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_HELD_TENSOR_H_
