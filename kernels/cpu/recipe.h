// How an op's function becomes load, map, fold and finish. It knows nothing of geometry.

#ifndef POOLSERVE_KERNELS_CPU_RECIPE_H_
#define POOLSERVE_KERNELS_CPU_RECIPE_H_

#include <array>
#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "kernels/core/plan.h"
#include "kernels/cpu/simd_target.h"

namespace poolserve::cpu {

// What each element gives a channel.
enum class Term : uint8_t {
  kElement,  // Itself, read where it lies.
  kConverted,
  kPower,
  kWeighted,
  kNonzero,
  kMoment,     // A whole state of Reducer::kMoments.
  kMagnitude,  // A whole state of Reducer::kScaledPowers.
  kUse,        // 1 if it takes part.
  kWeight,
  kSquaredWeight,
};

// One fold. An op has up to three, over the same groups.
struct Channel {
  enum class Role : uint8_t {
    kValues,
    // A float twin of an integer sum or product that may wrap. Together they give its true value.
    kEstimates,
    kWeights,
    kCounts,
  };

  Role role;
  Term term;
  DType element;       // How it reads x, which for some reducers is as plain bits.
  const Loops* load;   // Reads the terms.
  const Loops* merge;  // Reads states.
  bool lifts = false;  // Terms become states before the first pass, to leave out masked ones.
  FoldParams params;

  const Loops& first_pass() const { return lifts ? *merge : *load; }
  int64_t state_bytes() const { return merge->fields * SizeOf(merge->lane); }
};

enum class Formula : uint8_t {
  kStored,  // The first field is the result, as dtype `stored`.
  kIndex,
  kCount,
  kMean,
  kSumSqrtN,
  kRoot,
  kPowerMean,
  kLogSum,
  kLogSumExp,
  kVariance,
};

struct Recipe {
  const Op* op;
  const SimdTarget* target;
  absl::InlinedVector<Channel, 3> channels;  // The values first, unless the op only counts.

  Formula formula = Formula::kStored;
  DType stored = DType::kFloat32;
  DType real = DType::kFloat32;    // For counts and for the formula.
  DType result = DType::kFloat32;  // What finishing writes: for normalize, the norms.

  bool picks = false;  // Each group shrinks to its first or last tap.
  bool may_be_empty = false;
  std::array<std::byte, 8> empty = {};  // As `result`.
  // A sum of powers above 0 and outside these may have lost terms, or have a root out of range.
  double least_trusted_sum = 0;
  double most_trusted_sum = 0;
  // For an exact mean whose every group has 2^n elements: n.
  std::optional<int> mean_shift;

  bool Has(Channel::Role role) const;
  bool NeedsCounts() const;
  // All channels fold x as it lies in memory.
  bool ReadsInPlace() const;
  bool StatesHaveResultType() const;
  // The folded states are the results, bit for bit.
  bool NeedsNoFinish() const;
  // The fold loops could divide, if one pass folds whole groups.
  bool IsPlainMean() const;

  bool TrustsPowers(double sum) const;
};

// With `caller_masks`, the caller leaves out masked rows, puts weights into taps, and fills the
// channels of counts and weights itself.
Recipe MakeRecipe(const Op& op, const SimdTarget& target, bool caller_masks);

// Folds the powers of a norm or power_mean relative to the largest. It has no formula.
Recipe MakeScaledRecipe(const Op& op, const SimdTarget& target);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_RECIPE_H_
