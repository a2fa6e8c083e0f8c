// The data of one op in one request, and how a box of it is brought into one piece.

#ifndef POOLSERVE_KERNELS_CPU_OP_DATA_H_
#define POOLSERVE_KERNELS_CPU_OP_DATA_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/core/byte_reader.h"
#include "kernels/cpu/arena.h"
#include "kernels/cpu/cpu_kernel.h"

namespace poolserve::cpu {

// Calls visit(offset, length) for each contiguous run of a box in an array, in order.
template <class Visit>
void ForEachRun(std::span<const int64_t> corner, std::span<const int64_t> lengths,
                std::span<const int64_t> strides, Visit visit) {
  int64_t offset = 0;
  for (size_t i = 0; i < corner.size(); ++i) offset += corner[i] * strides[i];
  size_t outer = lengths.size();
  int64_t run = 1;
  while (outer > 0 && (strides[outer - 1] == run || lengths[outer - 1] == 1))
    run *= lengths[--outer];
  PerAxis<int64_t> position(outer, 0);
  for (size_t axis = 1; axis > 0;) {
    visit(offset, run);
    for (axis = outer; axis > 0 && ++position[axis - 1] == lengths[axis - 1]; --axis) {
      position[axis - 1] = 0;
      offset -= (lengths[axis - 1] - 1) * strides[axis - 1];
    }
    if (axis > 0) offset += strides[axis - 1];
  }
}

PerAxis<int64_t> LengthsOf(const Box& box);

struct OpData {
  const CpuKernel& kernel;
  ByteReader x;
  ByteReader mask;
  ByteReader weights;
  std::span<const int64_t> indices;
  std::byte* result;

  // Where a box with elements lies in x. Not for an op with indices.
  struct Place {
    int64_t offset;  // Of its first byte.
    int64_t bytes;   // Up to its last.
    bool contiguous;
  };
  Place PlaceOf(const Box& box) const;

  // The rest give the elements of a box that has some, densely.

  // As stored, with `slack` readable bytes after them. In place if they lie so.
  const std::byte* DenseX(const Box& box, int64_t slack, Arena& arena) const;
  // The same, but as float32 if the op dequantizes, and always with room to overread.
  const std::byte* RealX(const Box& box, Arena& arena) const;
  DType real_x_dtype() const;
  // 1 for each that takes part and otherwise 0, or null if all do. `real_x` is for skip_nan.
  const uint8_t* Uses(const Box& box, const std::byte* real_x, Arena& arena) const;
  const std::byte* Weights(const Box& box, DType dtype, Arena& arena) const;
};

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_OP_DATA_H_
