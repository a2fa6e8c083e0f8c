#include "kernels/core/tensor.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace poolserve {
namespace {

// Leaves room for sums of a few sizes, and for a result with wider elements, in an int64.
constexpr int64_t kMaxElements = int64_t{1} << 56;

absl::Status CheckQuantization(DType dtype, const Quantization& quantization) {
  if (dtype != DType::kInt8 && dtype != DType::kUint8) {
    return absl::InvalidArgumentError(
        absl::StrCat("only int8 and uint8 tensors can carry a scale, not ", Name(dtype)));
  }
  if (!std::isfinite(quantization.scale) || quantization.scale <= 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("scale is ", quantization.scale, "; it must be finite and above 0"));
  }
  const int lowest = dtype == DType::kInt8 ? -128 : 0;
  if (quantization.zero_point < lowest || quantization.zero_point > lowest + 255) {
    return absl::InvalidArgumentError(absl::StrCat("zero_point is ", quantization.zero_point,
                                                   "; for ", Name(dtype), " it must be from ",
                                                   lowest, " to ", lowest + 255));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int64_t> CheckedByteSize(const TensorType& type) {
  if (type.shape.size() > kMaxRank) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank is ", type.shape.size(), "; it must be at most ", kMaxRank));
  }
  // Zeros are left out, so that no product of some of the lengths can overflow either.
  int64_t product = 1;
  for (const int64_t length : type.shape) {
    if (length < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("shape ", ToString(type.shape), " has a negative length"));
    }
    if (__builtin_mul_overflow(product, std::max<int64_t>(length, 1), &product) ||
        product > kMaxElements) {
      return absl::InvalidArgumentError(absl::StrCat(
          "shape ", ToString(type.shape), " overflows: its product must be at most 2^56"));
    }
  }
  if (type.quantization) {
    if (auto status = CheckQuantization(type.dtype, *type.quantization); !status.ok()) {
      return status;
    }
  }
  return ByteSize(type);
}

int64_t ElementCount(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t length : shape) count *= length;
  return count;
}

int64_t ByteSize(const TensorType& type) { return ElementCount(type.shape) * SizeOf(type.dtype); }

std::string ToString(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::string ToString(const TensorType& type) {
  return absl::StrCat(Name(type.dtype), ToString(type.shape));
}

}  // namespace poolserve
