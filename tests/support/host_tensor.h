// A tensor that owns its bytes, read and written one element at a time.

#ifndef POOLSERVE_TESTS_SUPPORT_HOST_TENSOR_H_
#define POOLSERVE_TESTS_SUPPORT_HOST_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "kernels/core/fn.h"
#include "kernels/core/tensor.h"

namespace poolserve::test {

// Holds every int64 exactly, and has more precision and range than any accumulator.
using Real = long double;

struct HostTensor {
  static HostTensor Zeros(const TensorType& type);
  static HostTensor Of(DType dtype, const Shape& shape, const std::vector<Real>& values);

  int64_t size() const { return ElementCount(type.shape); }
  // Of a quantized tensor, these read and write codes.
  Real Get(int64_t index) const;
  void Set(int64_t index, Real value);

  TensorView View() const { return {type, {ByteRange(bytes)}}; }
  bool operator==(const HostTensor&) const = default;

  TensorType type;
  std::vector<std::byte> bytes;
};

using Inputs = std::map<std::string, HostTensor>;

Real Lowest(DType dtype);
Real Highest(DType dtype);

// The value that `dtype` stores for `value`. Integers saturate, and take NaN as 0.
Real Convert(Real value, DType dtype, Rounding rounding = Rounding::kNearestEven);

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_SUPPORT_HOST_TENSOR_H_
