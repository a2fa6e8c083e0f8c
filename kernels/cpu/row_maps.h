// The compiled element-wise loops. Pointers need no alignment, and none is read or written past
// `count` elements unless it says so.

#ifndef POOLSERVE_KERNELS_CPU_ROW_MAPS_H_
#define POOLSERVE_KERNELS_CPU_ROW_MAPS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/core/fn.h"
#include "kernels/core/tensor.h"
#include "kernels/cpu/sweep.h"

namespace poolserve::cpu {

// Rounds once. To an integer it saturates, to bool it is != 0, and NaN becomes 0.
using ConvertFn = void (*)(DType from, const std::byte* src, DType to, std::byte* dst,
                           int64_t count, Rounding rounding);

struct TermMaps {
  // NaN counts as nonzero.
  void (*nonzero)(DType dtype, const std::byte* src, uint8_t* dst, int64_t count);
  void (*clear_where_nan)(DType dtype, const std::byte* src, uint8_t* use, int64_t count);

  // The rest work in place, on lanes of 4 or 8 bytes.
  void (*dequantize)(const Quantization& quantization, float* values, int64_t count);
  void (*multiply)(DType lane, std::byte* values, const std::byte* factors, int64_t count);
  // Reads and writes whole vectors. Integers take p of 1 or 2.
  void (*power)(DType lane, const FoldParams& params, std::byte* values, int64_t count);
  void (*add_ranks)(DType lane, std::byte* ranks, const std::byte* origins, int64_t base,
                    int64_t count);

  // For floats: dst[s][t][i] = src[s][t][i] / divisors[s][i].
  void (*divide_groups)(DType lane, const std::byte* src, const std::byte* divisors, std::byte* dst,
                        int64_t samples, int64_t taps, int64_t inner);
};

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_ROW_MAPS_H_
