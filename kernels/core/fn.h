// The functions that a step can apply to a group of elements.

#ifndef POOLSERVE_KERNELS_CORE_FN_H_
#define POOLSERVE_KERNELS_CORE_FN_H_

#include <array>
#include <cstdint>

namespace poolserve {

enum class Fn : uint8_t {
  kMax,
  kMin,
  kFirst,
  kLast,
  kMean,
  kSum,
  kProd,
  kL1,
  kSumSquares,
  kL2,
  kLp,
  kPowerMean,
  kVar,
  kStd,
  kLogSum,
  kLogSumExp,
  kSumSqrtN,
  kArgmax,
  kArgmin,
  kCount,
  kAny,
  kAll,
};

// In the order of the enum.
inline constexpr std::array<const char*, 22> kFnNames = {
    "max",         "min",    "first",  "last",       "mean", "sum", "prod",    "l1",
    "sum_squares", "l2",     "lp",     "power_mean", "var",  "std", "log_sum", "log_sum_exp",
    "sum_sqrt_n",  "argmax", "argmin", "count",      "any",  "all"};

constexpr const char* Name(Fn fn) { return kFnNames[static_cast<int>(fn)]; }

// The result is one of the group's elements.
constexpr bool IsSelection(Fn fn) { return fn <= Fn::kLast; }
// On integers, the result is an exact int64.
constexpr bool IsExactOnIntegers(Fn fn) { return fn >= Fn::kSum && fn <= Fn::kSumSquares; }
// The result is a value, as opposed to an index, a count or a truth.
constexpr bool GivesValue(Fn fn) { return fn < Fn::kArgmax; }
constexpr bool GivesIndex(Fn fn) { return fn == Fn::kArgmax || fn == Fn::kArgmin; }
constexpr bool IsVariance(Fn fn) { return fn == Fn::kVar || fn == Fn::kStd; }

enum class Rounding : uint8_t { kNearestEven, kNearestAway, kTowardZero };

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CORE_FN_H_
