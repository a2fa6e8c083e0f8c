// Chooses the passes that fold a box, and the loop for each. The choice is made once for an op, and
// not from its number of samples, because it fixes the order of additions.

#ifndef POOLSERVE_KERNELS_CPU_PASSES_H_
#define POOLSERVE_KERNELS_CPU_PASSES_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cpu/recipe.h"
#include "kernels/cpu/tiling.h"

namespace poolserve::cpu {

struct Pass {
  enum class Method : uint8_t {
    kLanes,
    kRuns,
    kPermute,
    // Long overlapping windows from short ones, level by level, on a padded copy.
    kLadder,
  };

  Method method = Method::kLanes;
  uint32_t axes = 0;    // A bit for each axis that it folds.
  int64_t vectors = 1;  // For kPermute.
  int64_t streams = 8;  // For kLanes.
  double cost = 0;      // Vector operations for one sample of the largest box.
};

using Passes = absl::InlinedVector<Pass, 3>;

// One pass for each grouped axis. Always applies.
Passes SeparablePasses(const Tiling& tiling, const Loops& loops);

// These fold every grouped axis in one pass, or decline.
absl::StatusOr<Passes> DirectPass(const Tiling& tiling, const Loops& loops);
absl::StatusOr<Passes> PermutePass(const Tiling& tiling, const Loops& loops);

// Each level of a ladder folds this many windows of the level below.
int64_t LadderRadix(int64_t kernel);

// How many rows of this size the lanes loop should read side by side.
int64_t StreamsFor(int64_t row_bytes);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_PASSES_H_
