// The element types of a tensor.

#ifndef POOLSERVE_KERNELS_CORE_DTYPE_H_
#define POOLSERVE_KERNELS_CORE_DTYPE_H_

#include <array>
#include <cstdint>
#include <string_view>

namespace poolserve {

enum class DType : uint8_t {
  kBool,
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kInt64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  int64_t size;
};

// In the order of the enum.
inline constexpr std::array<DTypeInfo, 11> kDTypes = {{
    {DType::kBool, "bool", 1},
    {DType::kInt8, "int8", 1},
    {DType::kUint8, "uint8", 1},
    {DType::kInt16, "int16", 2},
    {DType::kUint16, "uint16", 2},
    {DType::kInt32, "int32", 4},
    {DType::kInt64, "int64", 8},
    {DType::kFloat16, "float16", 2},
    {DType::kBfloat16, "bfloat16", 2},
    {DType::kFloat32, "float32", 4},
    {DType::kFloat64, "float64", 8},
}};

constexpr const char* Name(DType dtype) { return kDTypes[static_cast<int>(dtype)].name.data(); }
constexpr int64_t SizeOf(DType dtype) { return kDTypes[static_cast<int>(dtype)].size; }
constexpr bool IsFloat(DType dtype) { return dtype >= DType::kFloat16; }

// The stored bits of a float's fraction.
constexpr int MantissaBits(DType dtype) {
  if (SizeOf(dtype) == 2) return dtype == DType::kFloat16 ? 10 : 7;
  return dtype == DType::kFloat32 ? 23 : 52;
}

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CORE_DTYPE_H_
