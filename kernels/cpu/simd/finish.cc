// The formulas that turn folded states into results.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/finish.cc"
#include "hwy/foreach_target.h"
// Those below are compiled once for each target.
#include <algorithm>
#include <cmath>

#include "kernels/cpu/recipe.h"
#include "kernels/cpu/simd/install.h"
#include "kernels/cpu/simd/math-inl.h"
#include "kernels/cpu/wide_integers.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

namespace {

// T is the recipe's `real` type.
template <class T>
class Finisher {
 public:
  Finisher(const Recipe& recipe, const Folded& folded, std::byte* out, int64_t count)
      : recipe_(recipe), op_(*recipe.op), folded_(folded), out_(out), count_(count) {}

  FinishOutcome Run() {
    FinishOutcome outcome = FinishOutcome::kDone;
    if (folded_.estimates != nullptr && recipe_.formula == Formula::kStored &&
        AnyOverflows(recipe_, folded_, count_)) {
      return FinishOutcome::kOverflow;
    }
    switch (recipe_.formula) {
      case Formula::kStored:
        EmitStored();
        break;
      case Formula::kCount:
        Emit(recipe_.real, folded_.counts);
        break;
      case Formula::kIndex:
        SizeOf(Lane()) == 4 ? EmitIndices<int32_t>() : EmitIndices<int64_t>();
        break;
      case Formula::kMean:
        op_.exact ? EmitExactMeans() : EmitMeans(folded_.values);
        break;
      case Formula::kSumSqrtN:
        EmitEach([&](const Folded& f, int64_t i)
                     HWY_ATTR { return hn::Div(Field(f, 0, i), hn::Sqrt(Total(f, i))); });
        break;
      case Formula::kRoot:
      case Formula::kPowerMean:
        EmitRoots();
        if (!TrustsAllPowers()) outcome = FinishOutcome::kNeedsScaling;
        break;
      case Formula::kLogSum:
        EmitEach([&](const Folded& f, int64_t i) HWY_ATTR { return Log<T>(Field(f, 0, i)); });
        break;
      case Formula::kLogSumExp:
        EmitEach([&](const Folded& f, int64_t i)
                     HWY_ATTR { return hn::Add(Field(f, 0, i), Log<T>(Field(f, 1, i))); });
        break;
      case Formula::kVariance:
        EmitVariances();
        break;
    }
    if (recipe_.may_be_empty) FillEmptyGroups();
    return outcome;
  }

 private:
  static HWY_INLINE Vec<T> At(const std::byte* data, int64_t i) {
    return hn::LoadU(Tag<T>(), reinterpret_cast<const T*>(data) + i);
  }
  static HWY_INLINE Vec<T> Field(const Folded& f, int field, int64_t i) {
    return At(f.values, field * f.plane + i);
  }
  static HWY_INLINE Vec<T> Total(const Folded& f, int64_t i) {
    return At(f.weights != nullptr ? f.weights : f.counts, i);
  }
  DType Lane() const { return recipe_.channels[0].merge->lane; }

  void Emit(DType from, const void* values) {
    recipe_.target->Convert(from, values, recipe_.result, out_, count_, op_.rounding);
  }

  template <class Compute>
  HWY_INLINE void EmitEach(Compute compute) {
    const bool needs_conversion = recipe_.result != recipe_.real;
    T* const results = needs_conversion ? buffer_ : reinterpret_cast<T*>(out_);
    const int64_t count = count_;
    const T* const end = results + (needs_conversion ? kFinishPiece : count);
    const Folded folded = folded_;  // A copy tells the compiler that no store changes it.
    for (int64_t i = 0; i < count; i += kLanes<T>)
      StoreBefore(WithOneNan<T>(compute(folded, i)), results + i, end);
    if (needs_conversion) Emit(recipe_.real, buffer_);
  }

  void EmitStored() {
    const int64_t size = SizeOf(recipe_.stored);
    if (SizeOf(Lane()) == size) return Emit(recipe_.stored, folded_.values);
    // The bits of a narrow element travelled as a signed integer in a wider lane.
    const DType bits = size == 1 ? DType::kInt8 : (size == 2 ? DType::kInt16 : DType::kInt32);
    recipe_.target->Convert(Lane(), folded_.values, bits, buffer_, count_);
    Emit(recipe_.stored, buffer_);
  }

  template <class Rank>
  void EmitIndices() {
    const std::byte* HWY_RESTRICT ranks = folded_.values + folded_.plane * sizeof(Rank);
    std::byte* HWY_RESTRICT out = out_;
    const Rank flip = op_.last_index ? 0 : -1;
    for (int64_t i = 0, count = count_; i < count; ++i) {
      Put<int64_t>(out, i, static_cast<Rank>((Get<Rank>(ranks, i) ^ flip) - flip));
    }
  }

  void EmitMeans(const std::byte* sums) {
    const std::byte* const pads = folded_.pads;
    const Vec<T> pad_value = Splat<T>(op_.pad_value);
    EmitEach([&](const Folded& f, int64_t i) HWY_ATTR {
      if (pads == nullptr) return hn::Div(At(sums, i), Total(f, i));
      return hn::Div(hn::MulAdd(At(pads, i), pad_value, At(sums, i)),
                     hn::Add(Total(f, i), At(pads, i)));
    });
  }

  // Adds what makes an arithmetic shift round as asked.
  template <class Sum, class Result>
  bool EmitShifted() {
    if (Lane() != DTypeOf<Sum>() || recipe_.result != DTypeOf<Result>()) return false;
    const int shift = *recipe_.mean_shift;
    const int64_t half = int64_t{1} << (shift - 1);
    const bool to_even = op_.rounding == Rounding::kNearestEven;
    const bool to_zero = op_.rounding == Rounding::kTowardZero;
    const Vec<Sum> always = Splat<Sum>(to_zero ? 0 : half - to_even);
    const Vec<Sum> if_odd = Splat<Sum>(to_even);
    const Vec<Sum> if_negative = Splat<Sum>(to_zero ? 2 * half - 1 : to_even - 1);
    const hn::Rebind<Result, Tag<Sum>> result_tag;
    const auto* const sums = reinterpret_cast<const Sum*>(folded_.values);
    const int64_t count = count_;
    auto* const results =
        reinterpret_cast<Result*>(count % kLanes<Sum> == 0 ? out_ : static_cast<void*>(buffer_));
    for (int64_t i = 0; i < count; i += kLanes<Sum>) {
      const Vec<Sum> sum = hn::LoadU(Tag<Sum>(), sums + i);
      const Vec<Sum> nudge = hn::Add(hn::And(hn::ShiftRightSame(sum, shift), if_odd),
                                     hn::And(hn::BroadcastSignBit(sum), if_negative));
      const Vec<Sum> mean = hn::ShiftRightSame(hn::Add(hn::Add(sum, always), nudge), shift);
      hn::StoreU(hn::DemoteTo(result_tag, mean), result_tag, results + i);
    }
    if (count % kLanes<Sum> != 0) std::memcpy(out_, buffer_, count * sizeof(Result));
    return true;
  }

  void EmitExactMeans() {
    if (recipe_.mean_shift &&
        (EmitShifted<int16_t, int8_t>() || EmitShifted<int16_t, uint8_t>() ||
         EmitShifted<int32_t, int16_t>() || EmitShifted<int32_t, uint16_t>())) {
      return;
    }
    HWY_ALIGN T sums[kFinishPiece];
    recipe_.target->Convert(Lane(), folded_.values, recipe_.real, sums, count_);
    const auto* const converted = reinterpret_cast<const std::byte*>(sums);
    if (Lane() == DType::kInt64) {
      const std::byte* const sizes = folded_.estimates != nullptr ? folded_.estimates : converted;
      int64_t too_large = 0;
      for (int64_t i = 0; i < count_; ++i) {
        too_large += std::fabs(Get<double>(sizes, i)) + std::fabs(sums[i]) >= 0x1p51;
      }
      if (too_large > 0) {
        int64_t means[kFinishPiece];
        DivideWideSums(recipe_, folded_, means, count_);
        return Emit(DType::kInt64, means);
      }
    }
    EmitMeans(converted);
  }

  void EmitRoots() {
    const Power<T> root(1 / op_.p);
    const double p = op_.p;
    const bool averages = recipe_.formula == Formula::kPowerMean;
    const Vec<T> floor = Splat<T>(op_.normalize ? op_.eps : 0);
    EmitEach([&](const Folded& f, int64_t i) HWY_ATTR {
      const Vec<T> sum = averages ? hn::Div(Field(f, 0, i), Total(f, i)) : Field(f, 0, i);
      return AtLeast(floor, p == 1 ? sum : (p == 2 ? hn::Sqrt(sum) : root(sum)));
    });
  }

  bool TrustsAllPowers() const {
    const auto least = static_cast<T>(recipe_.least_trusted_sum);
    const auto most = static_cast<T>(recipe_.most_trusted_sum);
    int doubtful = 0;
    for (int64_t i = 0; i < count_; ++i) {
      const T sum = Get<T>(folded_.values, i);
      doubtful |= ((sum > 0) & (sum <= least)) | (sum >= most);
    }
    return doubtful == 0;
  }

  void EmitVariances() {
    const Vec<T> correction = Splat<T>(op_.correction);
    const bool weighted = op_.weights.has_value();
    const bool takes_root = op_.fn == Fn::kStd;
    EmitEach([&](const Folded& f, int64_t i) HWY_ATTR {
      const Vec<T> variance = Variance(f, i, correction, weighted);
      return takes_root ? hn::Sqrt(variance) : variance;
    });
  }

  static HWY_INLINE Vec<T> Variance(const Folded& f, int64_t i, Vec<T> correction, bool weighted) {
    const Vec<T> pivot = Field(f, 0, i);
    const Vec<T> weight = Field(f, 1, i);
    const Vec<T> sum = Field(f, 2, i);
    // squares - sum * sum / weight, with the division's remainder kept.
    const Vec<T> mean = hn::Div(sum, weight);
    const Vec<T> remainder = FusedNegMulAdd<T>(mean, weight, sum);
    Vec<T> spread = hn::NegMulAdd(mean, remainder, FusedNegMulAdd<T>(mean, sum, Field(f, 3, i)));
    // Rounding can leave a trace of either sign. Only negative weights give a truly negative one.
    const Vec<T> trace = hn::Mul(hn::Abs(Field(f, 3, i)), Splat<T>(4 * Limits<T>::epsilon()));
    spread = weighted ? hn::IfThenZeroElse(hn::Lt(hn::Abs(spread), trace), spread)
                      : AtLeast(Splat<T>(0), spread);
    // A lone infinity has no other element to make its variance NaN.
    spread = hn::Add(spread, hn::Sub(pivot, pivot));
    const Vec<T> freedom = hn::Sub(weight, correction);
    return hn::IfThenElse(hn::Gt(freedom, Splat<T>(0)), hn::Div(spread, freedom),
                          Splat<T>(Limits<T>::quiet_NaN()));
  }

  void FillEmptyGroups() {
    const std::byte* weights = folded_.weights != nullptr ? folded_.weights : folded_.counts;
    if (op_.weights && recipe_.formula == Formula::kVariance) {
      weights = folded_.values + folded_.plane * sizeof(T);
    }
    switch (SizeOf(recipe_.result)) {
      case 1:
        return Fill<uint8_t>(folded_.counts, weights, out_);
      case 2:
        return Fill<uint16_t>(folded_.counts, weights, out_);
      case 4:
        return Fill<uint32_t>(folded_.counts, weights, out_);
      default:
        return Fill<uint64_t>(folded_.counts, weights, out_);
    }
  }

  template <class Bits>
  void Fill(const std::byte* HWY_RESTRICT counts, const std::byte* HWY_RESTRICT weights,
            std::byte* HWY_RESTRICT out) const {
    const auto least = static_cast<T>(op_.min_count);
    const auto empty = Get<Bits>(recipe_.empty.data(), 0);
    const int64_t count = count_;
    const auto is_empty = [&](int64_t i) HWY_ATTR {
      return int{Get<T>(counts, i) < least} | int{Get<T>(weights, i) == 0};
    };
    int any = 0;
    for (int64_t i = 0; i < count; ++i) any |= is_empty(i);
    if (any == 0) return;
    for (int64_t i = 0; i < count; ++i) {
      if (is_empty(i)) Put<Bits>(out, i, empty);
    }
  }

  const Recipe& recipe_;
  const Op& op_;
  const Folded folded_;
  std::byte* const out_;
  const int64_t count_;
  HWY_ALIGN T buffer_[kFinishPiece];
};

FinishOutcome Finish(const Recipe& recipe, const Folded& folded, std::byte* out, int64_t count) {
  return recipe.real == DType::kFloat32 ? Finisher<float>(recipe, folded, out, count).Run()
                                        : Finisher<double>(recipe, folded, out, count).Run();
}

}  // namespace

void InstallFinish(SimdTarget& target) { target.finish = Finish; }

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace poolserve::cpu {
POOLSERVE_DEFINE_INSTALLER(InstallFinish)
}  // namespace poolserve::cpu
#endif
