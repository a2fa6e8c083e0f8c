#include "kernels/cpu/broadcast.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace poolserve::cpu {
namespace {

constexpr int64_t kPiece = 512;

// Writes the first value `lead` times and each other `repeats` times, up to `count` in all.
template <class T>
void Repeat(const std::byte* values, int64_t lead, int64_t repeats, int64_t count, std::byte* out) {
  std::array<T, 32 / sizeof(T)> copies;
  for (int64_t times = lead; count > 0; count -= times, times = repeats, values += sizeof(T)) {
    times = std::min(times, count);
    std::memcpy(copies.data(), values, sizeof(T));
    copies.fill(copies[0]);
    std::byte* const end = out + times * sizeof(T);
    for (; out < end; out += sizeof(copies)) std::memcpy(out, copies.data(), sizeof(copies));
    out = end;
  }
}

}  // namespace

void Expand(const SimdTarget& target, const Broadcast& operand, const ByteReader& reader,
            int64_t first, int64_t count, DType dtype, std::byte* out) {
  // Dims that repeat and dims that advance take turns, so a run of values is used `repeats` times
  // each, and then the rest of the dims choose the next run.
  std::span<const Broadcast::Dim> dims = operand.dims;
  int64_t repeats = 1;
  if (dims.back().stride == 0) {
    repeats = dims.back().size;
    dims = dims.first(dims.size() - 1);
  }
  const int64_t run = dims.empty() ? 1 : dims.back().size;
  const int64_t size = SizeOf(operand.dtype);
  const auto repeat = SizeOf(dtype) == 1
                          ? Repeat<uint8_t>
                          : (SizeOf(dtype) == 4 ? Repeat<uint32_t> : Repeat<uint64_t>);
  std::array<std::byte, kPiece * sizeof(double)> spare;
  std::array<std::byte, kPiece * sizeof(double)> converted;
  while (count > 0) {
    const int64_t position = first / repeats;
    const int64_t lead = repeats - first % repeats;
    int64_t offset = 0;
    for (int64_t i = std::ssize(dims), rest = position; i-- > 0; rest /= dims[i].size) {
      offset += rest % dims[i].size * dims[i].stride;
    }
    const int64_t values = std::min(
        {kPiece, run - position % run, 1 + CeilDiv(std::max<int64_t>(count - lead, 0), repeats)});
    const int64_t written = std::min(count, lead + (values - 1) * repeats);
    const std::byte* const stored = reader.Read(offset * size, values * size, spare.data());
    std::byte* const into = repeats == 1 ? out : converted.data();
    if (dtype == DType::kBool) {
      target.terms.nonzero(operand.dtype, stored, reinterpret_cast<uint8_t*>(into), values);
    } else {
      target.Convert(operand.dtype, stored, dtype, into, values);
    }
    if (repeats > 1) repeat(into, lead, repeats, written, out);
    out += written * SizeOf(dtype);
    first += written;
    count -= written;
  }
}

}  // namespace poolserve::cpu
