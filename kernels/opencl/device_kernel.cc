#include "kernels/opencl/device_kernel.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace poolserve::opencl {

// The least that OpenCL lets a kernel's arguments take is 1,024 bytes.
static_assert(sizeof(Params) + 6 * sizeof(int64_t) <= 1024);

bool Pass::operator==(const Pass& other) const {
  return source == other.source && group_size == other.group_size &&
         // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): a NaN must equal itself here.
         std::memcmp(&params, &other.params, sizeof(params)) == 0;
}

int64_t Pass::WorkItems(int64_t samples) const {
  if (source == Source::kTile) {
    return CeilDiv(samples, params.tile.samples) * params.items * group_size;
  }
  return samples * params.items * Workers() * (source == Source::kCombine ? OutputLanes() : 1);
}

int64_t Pass::LocalBytes() const {
  int64_t words = 1;  // OpenCL refuses a size of 0.
  if (source == Source::kTile) {
    const TileParams& tile = params.tile;
    words = tile.samples * tile.in_rows.value * (tile.in_cols.value + tile.out_cols.value) *
            tile.columns.value;
  } else if (Workers() > 1) {
    words = int64_t{group_size} / 2 * (source == Source::kFold ? OutputLanes() : 1) *
            StateWords(params.traits.reducer, params.traits.extras);
  }
  return 4 * words;
}

std::vector<Kernel::Variant> DeviceKernel::Variants() const {
  constexpr int kLeastGroupSize = 64;
  std::vector<Variant> variants;
  if (passes.empty()) return variants;
  const int least = std::max(kLeastGroupSize, passes[0].Workers());
  for (int size = passes[0].group_size / 2; size >= least; size /= 2) {
    auto kernel = std::make_unique<DeviceKernel>(*this);
    kernel->passes[0].group_size = size;
    variants.push_back({std::to_string(size), std::move(kernel)});
  }
  return variants;
}

Divisor MakeDivisor(int64_t value) {
  if (value < 1 || value > INT32_MAX) return {.value = value};
  const auto divisor = static_cast<uint64_t>(value);
  const auto shift = static_cast<uint32_t>(std::bit_width(divisor - 1));
  const uint64_t magic = (((uint64_t{1} << shift) - divisor) << 32) / divisor + 1;
  return {value, static_cast<uint32_t>(magic), shift};
}

}  // namespace poolserve::opencl
