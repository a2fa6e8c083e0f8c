#include "kernels/cpu/op_data.h"

#include <cstring>

#include "kernels/cpu/broadcast.h"

namespace poolserve::cpu {
namespace {

std::byte* ExpandBox(const CpuKernel& kernel, const Broadcast& operand, const ByteReader& reader,
                     const Box& box, DType dtype, Arena& arena) {
  std::byte* const expanded = arena.Take(box.volume * SizeOf(dtype));
  std::byte* next = expanded;
  ForEachRun(box.corner, LengthsOf(box), kernel.data_strides(), [&](int64_t first, int64_t count) {
    Expand(kernel.target(), operand, reader, first, count, dtype, next);
    next += count * SizeOf(dtype);
  });
  return expanded;
}

}  // namespace

PerAxis<int64_t> LengthsOf(const Box& box) {
  PerAxis<int64_t> lengths;
  for (const Box::Side& side : box.sides) lengths.push_back(side.length);
  return lengths;
}

OpData::Place OpData::PlaceOf(const Box& box) const {
  int64_t first = 0;
  int64_t span = 1;
  for (size_t i = 0; i < box.sides.size(); ++i) {
    first += box.corner[i] * kernel.x_strides()[i];
    span += (box.sides[i].length - 1) * kernel.x_strides()[i];
  }
  const int64_t size = SizeOf(kernel.op().x_dtype);
  return {first * size, span * size, span == box.volume};
}

const std::byte* OpData::DenseX(const Box& box, int64_t slack, Arena& arena) const {
  if (indices.empty()) {
    const Place place = PlaceOf(box);
    const std::byte* const data = x.InPlace(place.offset, place.bytes + slack);
    if (place.contiguous && data != nullptr) return data;
  }
  const int64_t size = SizeOf(kernel.op().x_dtype);
  std::byte* const dense = arena.Take(box.volume * size);
  std::memset(dense + box.volume * size, 0, kOverreadBytes);
  std::byte* next = dense;
  const auto copy = [&](int64_t first, int64_t count) {
    x.Copy(first * size, count * size, next);
    next += count * size;
  };
  const std::span<const int64_t> strides = kernel.x_strides();
  if (indices.empty()) {
    ForEachRun(box.corner, LengthsOf(box), strides, copy);
    return dense;
  }
  const bool has_inner = box.sides.size() > 2;
  for (int64_t sample = box.corner[0]; sample < box.corner[0] + box.sides[0].length; ++sample) {
    for (const int64_t row : indices.subspan(box.corner[1], box.sides[1].length)) {
      copy(sample * strides[0] + row * strides[1] + (has_inner ? box.corner[2] : 0),
           has_inner ? box.sides[2].length : 1);
    }
  }
  return dense;
}

const std::byte* OpData::RealX(const Box& box, Arena& arena) const {
  const Op& op = kernel.op();
  if (!op.dequantize) return DenseX(box, kOverreadBytes, arena);
  std::byte* const real = arena.Take(box.volume * SizeOf(DType::kFloat32));
  const Arena::Scope scope(arena);
  kernel.target().Convert(op.x_dtype, DenseX(box, 0, arena), DType::kFloat32, real, box.volume);
  kernel.target().terms.dequantize(*op.dequantize, reinterpret_cast<float*>(real), box.volume);
  return real;
}

DType OpData::real_x_dtype() const {
  return kernel.op().dequantize ? DType::kFloat32 : kernel.op().x_dtype;
}

const uint8_t* OpData::Uses(const Box& box, const std::byte* real_x, Arena& arena) const {
  const Op& op = kernel.op();
  if (!op.mask && !op.skip_nan) return nullptr;
  auto* const uses = reinterpret_cast<uint8_t*>(
      op.mask ? ExpandBox(kernel, *op.mask, mask, box, DType::kBool, arena)
              : arena.Take(box.volume));
  if (!op.mask) std::memset(uses, 1, box.volume);
  if (op.skip_nan) kernel.target().terms.clear_where_nan(op.x_dtype, real_x, uses, box.volume);
  return uses;
}

const std::byte* OpData::Weights(const Box& box, DType dtype, Arena& arena) const {
  const Op& op = kernel.op();
  return op.weights ? ExpandBox(kernel, *op.weights, weights, box, dtype, arena) : nullptr;
}

}  // namespace poolserve::cpu
