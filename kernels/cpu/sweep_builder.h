// Describes one pass over an array to each of the fold loops.

#ifndef POOLSERVE_KERNELS_CPU_SWEEP_BUILDER_H_
#define POOLSERVE_KERNELS_CPU_SWEEP_BUILDER_H_

#include <cstdint>
#include <optional>
#include <span>

#include "kernels/cpu/loops.h"
#include "kernels/cpu/sweep.h"
#include "kernels/cpu/tiling.h"

namespace poolserve::cpu {

// One axis of the array, as this pass sees it.
struct Dim {
  int64_t outputs = 1;
  int64_t stride = 1;  // In memory, between neighbouring elements.

  std::span<const Band> bands;  // Empty if the pass leaves this axis as it is.
  int64_t step = 1;             // Along the axis, between the outputs of a band.
  int64_t dilation = 1;
  int64_t rank_step = 0;  // Between taps.
  bool counts_padding = false;

  bool IsFolded() const { return !bands.empty(); }
  double Divisor(const Band& band) const {
    return static_cast<double>(counts_padding ? band.padded_count : band.count);
  }
};

using Dims = absl::InlinedVector<Dim, 4>;

// `ahead` is as in Tap, and 0 for an array that is in cache.
Sweep BuildLanesSweep(Dims dims, int64_t lanes, int64_t ahead = 0);

// For a long list that is read as Sweep::streams says: each tap prefetches the one read after it.
void PrefetchFollowingTaps(std::span<Tap> taps, int64_t streams);

// Reads an axis that is folded whole, and has at least `rows` contiguous rows, as if each `rows` of
// them were one. That leaves the axis with a length of `rows`. Gives nothing if they lie apart.
std::optional<Sweep> BuildWideningSweep(Dims dims, int64_t lanes, int64_t rows, int64_t ahead);

// `side` is that of the one folded axis. Gives nothing if rows are narrower than a vector.
std::optional<Sweep> BuildScanSweep(Dims dims, int64_t lanes, int64_t kernel,
                                    const Box::Side& side);

// For the rest, the last folded axis and those after it make a line. They give nothing if that line
// is not contiguous. The runs loop folds one axis only, which has no dilation.
std::optional<Sweep> BuildRunsSweep(Dims dims, int64_t lanes);
// Each window must fit in `vectors` vectors.
std::optional<Sweep> BuildPermuteSweep(Dims dims, const Loops& loops, int64_t vectors,
                                       int64_t ahead);
// The same loop, for windows with no padding: it folds one at every position, by shifted loads, and
// then picks those that it needs.
std::optional<Sweep> BuildPickingSweep(Dims dims, const Loops& loops, int64_t vectors,
                                       int64_t ahead);
// `side` is that of the line, whose windows must be among those that the slide loop knows.
std::optional<Sweep> BuildSlideSweep(Dims dims, const Loops& loops, int64_t kernel,
                                     const Box::Side& side, int64_t ahead);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_SWEEP_BUILDER_H_
