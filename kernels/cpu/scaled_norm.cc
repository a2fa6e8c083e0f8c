#include "kernels/cpu/scaled_norm.h"

#include <algorithm>
#include <cmath>

namespace poolserve::cpu {
namespace {

// Calls visit(magnitude) for each element of the group that takes part.
template <class Visit>
void ForEachMagnitude(const OpData& data, const TileGrid& grid, const Tile& tile, Arena& arena,
                      Visit visit) {
  const Op& op = data.kernel.op();
  for (int64_t chunk = 0; chunk < tile.chunks; ++chunk) {
    const Box box = grid.BoxOf(tile, chunk);
    if (box.volume == 0) continue;
    const Arena::Scope scope(arena);
    const std::byte* const x = data.RealX(box, arena);
    const uint8_t* const uses = data.Uses(box, x, arena);
    auto* const values =
        reinterpret_cast<double*>(arena.Take(box.volume * SizeOf(DType::kFloat64)));
    data.kernel.target().Convert(data.real_x_dtype(), x, DType::kFloat64, values, box.volume);

    PerAxis<int64_t> strides = DenseStrides(LengthsOf(box));
    PerAxis<int64_t> taps;
    int64_t first = 0;
    for (size_t i = 0; i < strides.size(); ++i) {
      first += box.BandsOf(i)[0].first * strides[i];
      taps.push_back(box.BandsOf(i)[0].taps);
      strides[i] *= op.axes[i].dilation;
    }
    if (std::ranges::count(taps, 0) > 0) continue;
    ForEachRun({}, taps, strides, [&](int64_t offset, int64_t count) {
      for (int64_t i = first + offset; i < first + offset + count; ++i) {
        if (uses != nullptr && uses[i] == 0) continue;
        visit(op.fn == Fn::kPowerMean ? std::max(values[i], op.eps) : std::fabs(values[i]));
      }
    });
  }
}

}  // namespace

Norm ScaledNorm(const OpData& data, const TileGrid& grid, const Tile& tile, Arena& arena) {
  const Op& op = data.kernel.op();
  double largest = 0;
  double count = 0;
  ForEachMagnitude(data, grid, tile, arena, [&](double magnitude) {
    largest = std::max(largest, magnitude);
    ++count;
  });
  Norm norm = {largest, 1};
  if (largest > 0 && std::isfinite(largest)) {
    // Compensated, because a group may be of any length.
    double sum = 0;
    double lost = 0;
    ForEachMagnitude(data, grid, tile, arena, [&](double magnitude) {
      const double ratio = magnitude / largest;
      // A ratio that underflows still counts under a small enough power.
      const double power = op.p == 2 ? ratio * ratio
                           : ratio > 1e-300
                               ? std::pow(ratio, op.p)
                               : std::exp2((std::log2(magnitude) - std::log2(largest)) * op.p);
      const double term = power - lost;
      const double next = sum + term;
      lost = (next - sum) - term;
      sum = next;
    });
    norm.factor = std::pow(op.fn == Fn::kPowerMean ? sum / count : sum, 1 / op.p);
  }
  return op.normalize && norm.scale * norm.factor < op.eps ? Norm{op.eps, 1} : norm;
}

}  // namespace poolserve::cpu
