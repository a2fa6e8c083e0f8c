#include "tests/support/host_tensor.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

namespace poolserve::test {
namespace {

static_assert(std::numeric_limits<Real>::digits >= 64);

// float16 or bfloat16, worked out from the sizes of their fields.
struct HalfFormat {
  explicit HalfFormat(DType dtype)
      : fraction_bits(dtype == DType::kFloat16 ? 10 : 7), bias((1 << (14 - fraction_bits)) - 1) {}

  int Infinity() const { return (2 * bias + 1) << fraction_bits; }

  Real Decode(uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    const int exponent = std::max(magnitude >> fraction_bits, 1);
    const int significand = magnitude - ((exponent - 1) << fraction_bits);
    double value = std::ldexp(significand, exponent - bias - fraction_bits);
    if (magnitude >= Infinity()) value = magnitude == Infinity() ? INFINITY : NAN;
    return bits == magnitude ? value : -value;
  }

  uint16_t Encode(Real value) const {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return sign | Infinity() | (1 << (fraction_bits - 1));
    const int exponent = std::max(std::ilogb(value), 1 - bias);
    if (exponent > bias) return sign | Infinity();
    const Real significand = std::rint(std::ldexp(std::abs(value), fraction_bits - exponent));
    return sign | (((exponent + bias - 1) << fraction_bits) + static_cast<int>(significand));
  }

  int fraction_bits;
  int bias;
};

bool IsHalf(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBfloat16; }

// Calls `use` with a zero of the C++ type that stores `dtype`.
template <typename Use>
auto WithStorage(DType dtype, Use use) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUint8:
      return use(uint8_t{});
    case DType::kInt8:
      return use(int8_t{});
    case DType::kInt16:
      return use(int16_t{});
    case DType::kInt32:
      return use(int32_t{});
    case DType::kInt64:
      return use(int64_t{});
    case DType::kFloat32:
      return use(float{});
    case DType::kFloat64:
      return use(double{});
    default:
      return use(uint16_t{});
  }
}

}  // namespace

HostTensor HostTensor::Zeros(const TensorType& type) {
  return {type, std::vector<std::byte>(ByteSize(type))};
}

HostTensor HostTensor::Of(DType dtype, const Shape& shape, const std::vector<Real>& values) {
  HostTensor tensor = Zeros({dtype, shape});
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.Set(i, values[i % values.size()]);
  return tensor;
}

Real HostTensor::Get(int64_t index) const {
  const Real stored = WithStorage(type.dtype, [&](auto element) -> Real {
    std::memcpy(&element, &bytes[index * sizeof(element)], sizeof(element));
    return element;
  });
  if (type.dtype == DType::kBool) return stored != 0 ? 1 : 0;
  return IsHalf(type.dtype) ? HalfFormat(type.dtype).Decode(static_cast<uint16_t>(stored)) : stored;
}

void HostTensor::Set(int64_t index, Real value) {
  const Real stored =
      IsHalf(type.dtype) ? HalfFormat(type.dtype).Encode(value) : Convert(value, type.dtype);
  WithStorage(type.dtype, [&](auto element) {
    element = static_cast<decltype(element)>(stored);
    std::memcpy(&bytes[index * sizeof(element)], &element, sizeof(element));
  });
}

Real Lowest(DType dtype) {
  if (IsFloat(dtype)) return -Highest(dtype);
  return WithStorage(dtype,
                     [](auto zero) -> Real { return std::numeric_limits<decltype(zero)>::min(); });
}

Real Highest(DType dtype) {
  if (dtype == DType::kBool) return 1;
  if (IsHalf(dtype)) return HalfFormat(dtype).Decode(HalfFormat(dtype).Infinity() - 1);
  return WithStorage(dtype,
                     [](auto zero) -> Real { return std::numeric_limits<decltype(zero)>::max(); });
}

Real Convert(Real value, DType dtype, Rounding rounding) {
  if (dtype == DType::kFloat64) return static_cast<double>(value);
  if (dtype == DType::kFloat32) return static_cast<float>(value);
  if (IsHalf(dtype)) return HalfFormat(dtype).Decode(HalfFormat(dtype).Encode(value));
  if (std::isnan(value)) return 0;
  if (dtype == DType::kBool) return value != 0 ? 1 : 0;
  const Real whole = rounding == Rounding::kNearestEven   ? std::rint(value)
                     : rounding == Rounding::kNearestAway ? std::round(value)
                                                          : std::trunc(value);
  return std::clamp(whole, Lowest(dtype), Highest(dtype));
}

}  // namespace poolserve::test
