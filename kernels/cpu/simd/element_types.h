// The C++ type of each dtype's elements.

#ifndef POOLSERVE_KERNELS_CPU_SIMD_ELEMENT_TYPES_H_
#define POOLSERVE_KERNELS_CPU_SIMD_ELEMENT_TYPES_H_

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include "kernels/core/dtype.h"

namespace poolserve::cpu {

enum class Bool : uint8_t {};  // Any byte but 0 is true.
enum class Float16 : uint16_t {};
enum class Bfloat16 : uint16_t {};

// In the order of DType.
using ElementTypes = std::tuple<Bool, int8_t, uint8_t, int16_t, uint16_t, int32_t, int64_t, Float16,
                                Bfloat16, float, double>;

template <size_t kIndex>
using ElementType = std::tuple_element_t<kIndex, ElementTypes>;

template <class T, size_t kIndex = 0>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, ElementType<kIndex>>) {
    return static_cast<DType>(kIndex);
  } else {
    return DTypeOf<T, kIndex + 1>();
  }
}

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_SIMD_ELEMENT_TYPES_H_
