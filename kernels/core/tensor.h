// Tensor types, and read-only views of tensor bytes that someone else owns.

#ifndef POOLSERVE_KERNELS_CORE_TENSOR_H_
#define POOLSERVE_KERNELS_CORE_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/core/dtype.h"

namespace poolserve {

inline constexpr int kMaxRank = 8;

// A length that is not known yet. Only shape inference takes it.
inline constexpr int64_t kUnknownLength = -1;

using Shape = absl::InlinedVector<int64_t, kMaxRank>;

// real value = (code - zero_point) * scale.
struct Quantization {
  float scale = 1;
  int32_t zero_point = 0;

  bool operator==(const Quantization&) const = default;
};

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;
  std::optional<Quantization> quantization;

  bool operator==(const TensorType&) const = default;
};

// The size of a dense tensor. Fails on a rank past kMaxRank, a negative length, a size that
// overflows, or a quantization that does not suit the dtype.
absl::StatusOr<int64_t> CheckedByteSize(const TensorType& type);

// For shapes and types that CheckedByteSize has accepted.
int64_t ElementCount(const Shape& shape);
int64_t ByteSize(const TensorType& type);

std::string ToString(const Shape& shape);      // "[2, 3]"
std::string ToString(const TensorType& type);  // "float32[2, 3]"

using ByteRange = std::span<const std::byte>;

// Dense row-major little-endian data, in ranges that may start anywhere, even inside an element.
struct TensorView {
  TensorType type;
  absl::InlinedVector<ByteRange, 1> ranges;
};

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CORE_TENSOR_H_
