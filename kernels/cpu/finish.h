// The last step of an op: from folded states to results.

#ifndef POOLSERVE_KERNELS_CPU_FINISH_H_
#define POOLSERVE_KERNELS_CPU_FINISH_H_

#include <cstddef>
#include <cstdint>

namespace poolserve::cpu {

struct Recipe;

// The most outputs that one call finishes, so that its steps stay in L1.
inline constexpr int64_t kFinishPiece = 1024;

// Each points at the first output to finish, and may be read a vector past the last.
struct Folded {
  const std::byte* values = nullptr;  // The first field; the others follow at steps of `plane`.
  int64_t plane = 0;
  // These four hold the recipe's `real` type, and are null where it does not need them.
  const std::byte* estimates = nullptr;
  const std::byte* weights = nullptr;
  const std::byte* counts = nullptr;
  const std::byte* pads = nullptr;
};

enum class FinishOutcome : uint8_t {
  kDone,
  kOverflow,     // An exact result does not fit int64.
  kNeedsScaling  // Some group's sum of powers fails Recipe::TrustsPowers.
};

// Writes `count` results of the recipe's `result` dtype, at any alignment.
using FinishFn = FinishOutcome (*)(const Recipe& recipe, const Folded& folded, std::byte* out,
                                   int64_t count);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_FINISH_H_
