// Chooses the passes that fold a box, and the loop for each. The choice is made once for an op, and
// not from its number of samples, because it fixes the order of additions.

#ifndef POOLSERVE_KERNELS_CPU_PASSES_H_
#define POOLSERVE_KERNELS_CPU_PASSES_H_

#include <bit>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cpu/recipe.h"
#include "kernels/cpu/tiling.h"

namespace poolserve::cpu {

struct Pass {
  enum class Method : uint8_t {
    kLanes,
    // Many narrow rows as fewer wide ones, and then what is left of them.
    kWiden,
    kScan,
    kRuns,
    kPermute,
    kPick,
    kSlide,
    // Long overlapping windows from short ones, level by level, on a padded copy.
    kLadder,
  };

  Method method = Method::kLanes;
  uint32_t axes = 0;    // A bit for each axis that it folds.
  int64_t vectors = 1;  // For kPermute and kPick.
  int64_t streams = 8;  // For kLanes and kWiden.
  int64_t rows = 1;     // For kWiden: how many make a wide one.
  double cost = 0;      // Vector operations for one sample of the largest box.

  bool may_overread = true;

  size_t LastAxis() const { return std::bit_width(axes | 1U) - 1; }
  bool CanDivide() const { return HasOneStep() && method != Method::kScan; }
  bool HasOneStep() const { return method != Method::kWiden && method != Method::kLadder; }
  // Along its last axis, it counts ranks from where a window starts, not from its first real tap.
  bool RanksPadding() const {
    return method == Method::kLadder || method == Method::kSlide || method == Method::kScan;
  }
};

using Passes = absl::InlinedVector<Pass, 3>;

// One pass for each grouped axis. Always applies.
Passes SeparablePasses(const Tiling& tiling, const Channel& channel);

// These fold the last two or more grouped axes in one pass, or decline.
absl::StatusOr<Passes> DirectPasses(const Tiling& tiling, const Channel& channel);
absl::StatusOr<Passes> SlidePasses(const Tiling& tiling, const Channel& channel);
absl::StatusOr<Passes> PermutePasses(const Tiling& tiling, const Channel& channel);

// Each level of a ladder folds this many windows of the level below.
int64_t LadderRadix(int64_t kernel);
// Whether its outputs lie so close that it should fold every position, and then pick them out.
bool LadderPicks(const Axis& window, int64_t inner, int64_t lanes);

// How many rows of this width the lanes loop should read side by side.
int64_t StreamsFor(const Loops& loops, int64_t width);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_PASSES_H_
