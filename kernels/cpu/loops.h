// The compiled fold loops: one set for each SIMD target, reducer and way of loading.

#ifndef POOLSERVE_KERNELS_CPU_LOOPS_H_
#define POOLSERVE_KERNELS_CPU_LOOPS_H_

#include <cstdint>
#include <span>

#include "kernels/core/dtype.h"
#include "kernels/cpu/sweep.h"

namespace poolserve::cpu {

enum class Reducer : uint8_t {
  kExtreme,      // The integer whose key is largest.
  kHalfExtreme,  // The same for the bits of a 16-bit float.
  kFloatMax,
  kFloatMin,
  kSum,
  kProduct,
  kArgument,      // (key, rank): the largest key, then the largest rank.
  kBestRank,      // (bits, rank): the largest rank.
  kMoments,       // (pivot, weight, sum of differences from the pivot, sum of their squares).
  kLogSumExp,     // (largest, sum of exp(x - largest)).
  kScaledPowers,  // (largest, sum of (x / largest)^p).
};

enum class Load : uint8_t {
  kStates,  // What an earlier pass has stored.
  kValues,
  kWeighted,  // Times the tap's weight.
  kMagnitudes,
  kSquares,
  kCubes,
  kEstimates,  // Of int64 values, each to within 4096.
};

using FoldLoop = void (*)(const Sweep&, const Operands&);

struct Loops {
  Reducer reducer;
  DType lane;
  Load load;
  DType input;

  int fields;
  int64_t lanes;
  bool idempotent;  // Folding an element twice changes nothing.
  bool ranked;      // The second field is a position.

  // Folds rows lane by lane. Overreads on rows narrower than a vector.
  FoldLoop fold_lanes;
  // The same for overlapping windows, at a cost that does not grow with them. This and the rest are
  // null for weighted loads.
  FoldLoop fold_scanned;
  // Folds contiguous runs.
  FoldLoop fold_runs;
  // Folds rows lane by lane, and then short windows along the line by permuting lanes.
  FoldLoop fold_permuted;
  // The same for common windows, by sliding registers. Null unless pooling layers use these loops.
  FoldLoop fold_slid;
  // Turns each of `count` elements into a state, or into the identity where `use` is 0. Reads and
  // writes whole vectors.
  void (*lift)(const Operands&, const uint8_t* use, int64_t count);
};

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_LOOPS_H_
