// Reads a mask or weights as if it had the shape of the data.

#ifndef POOLSERVE_KERNELS_CPU_BROADCAST_H_
#define POOLSERVE_KERNELS_CPU_BROADCAST_H_

#include <cstddef>
#include <cstdint>

#include "kernels/core/byte_reader.h"
#include "kernels/core/plan.h"
#include "kernels/cpu/simd_target.h"

namespace poolserve::cpu {

// Writes the operand's value for `count` elements of the data, from flat position `first`. As bool
// it is 1 wherever it is not zero. `out` must have room for a vector more.
void Expand(const SimdTarget& target, const Broadcast& operand, const ByteReader& reader,
            int64_t first, int64_t count, DType dtype, std::byte* out);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_BROADCAST_H_
