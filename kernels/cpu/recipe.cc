#include "kernels/cpu/recipe.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace poolserve::cpu {
namespace {

using Role = Channel::Role;

constexpr DType SignedOfSize(int64_t bytes) {
  if (bytes <= 2) return bytes == 1 ? DType::kInt8 : DType::kInt16;
  return bytes == 4 ? DType::kInt32 : DType::kInt64;
}

constexpr bool IsUnsigned(DType dtype) {
  return dtype == DType::kBool || dtype == DType::kUint8 || dtype == DType::kUint16;
}

double LargestMagnitude(DType integer) {
  if (integer == DType::kBool) return 1;
  const int bits = 8 * static_cast<int>(SizeOf(integer));
  return IsUnsigned(integer) ? std::ldexp(1, bits) - 1 : std::ldexp(1, bits - 1);
}

bool MayHaveNoTaps(const Axis& axis) {
  return axis.kind == Axis::Kind::kSegments || axis.kernel == 0 || axis.dilation > axis.size;
}

class RecipeMaker {
 public:
  RecipeMaker(const Op& op, const SimdTarget& target, bool caller_masks)
      : op_(op),
        target_(target),
        caller_masks_(caller_masks),
        masked_(op.mask || op.skip_nan),
        x_(op.dequantize ? DType::kFloat32 : op.x_dtype),
        group_size_(static_cast<double>(op.MaxGroupSize())),
        recipe_{.op = &op, .target = &target} {}

  Recipe Make() && {
    recipe_.real = NeedsDoubles() ? DType::kFloat64 : DType::kFloat32;
    recipe_.stored = recipe_.real;
    op_.exact ? AddExactValues() : AddValues();
    recipe_.result = op_.normalize ? recipe_.real : op_.result_dtype;
    // Where any and all have only masked elements, they give their empty values unaided.
    const bool tests_truth = op_.fn == Fn::kAny || op_.fn == Fn::kAll;
    recipe_.may_be_empty = (masked_ && !tests_truth) || op_.weights || op_.min_count > 1 ||
                           std::ranges::any_of(op_.axes, MayHaveNoTaps);
    if (op_.weights && (op_.fn == Fn::kMean || op_.fn == Fn::kSumSqrtN)) {
      AddTally(Role::kWeights, op_.fn == Fn::kMean ? Term::kWeight : Term::kSquaredWeight);
    }
    // Listing rows counts them too, which spares a table for each box of segments.
    const bool lists_segments = caller_masks_ && op_.segments && !recipe_.picks;
    if ((masked_ && !tests_truth) || lists_segments) AddTally(Role::kCounts, Term::kUse);
    target_.Convert(DType::kFloat64, &op_.empty_value, recipe_.result, recipe_.empty.data(), 1,
                    op_.rounding);
    return std::move(recipe_);
  }

 private:
  bool NeedsDoubles() const {
    const auto is_tiny = [](double value) { return value < 0x1p-90; };
    // Counts that decide something must be exact.
    if (group_size_ >= 0x1p24 && (masked_ || op_.min_count > 1 || op_.fn == Fn::kCount))
      return true;
    if (IsSelection(op_.fn) || !GivesValue(op_.fn) || op_.exact) return false;
    if (op_.p > 0 && (op_.p > 8 || op_.p < 0x1p-6)) return true;
    if (op_.eps > 0 && (is_tiny(std::pow(op_.eps, op_.normalize ? 1 : op_.p)) || op_.eps > 1e30)) {
      return true;
    }
    return (SizeOf(x_) >= 4 && x_ != DType::kFloat32) || op_.result_dtype == DType::kFloat64 ||
           (op_.weights && op_.weights->dtype == DType::kFloat64);
  }

  // Reads x through `load` if that loop is compiled, and otherwise stages `staged_term` in
  // `staged_as`, for which one always is.
  Channel& Add(Role role, Reducer reducer, DType lane, DType element, std::optional<Load> load,
               Term staged_term, DType staged_as) {
    const Loops* fused = load ? target_.Find(reducer, lane, *load, element) : nullptr;
    const Loops* merge = target_.Find(reducer, lane, Load::kStates, lane);
    const Loops* staged = staged_term == Term::kMoment
                              ? merge
                              : target_.Find(reducer, lane, Load::kValues, staged_as);
    // Converting is enough if the loop can do the rest.
    if (const Loops* raising = staged_term == Term::kPower && load
                                   ? target_.Find(reducer, lane, *load, staged_as)
                                   : nullptr) {
      staged = raising;
      staged_term = Term::kConverted;
    }
    return recipe_.channels.emplace_back(
        Channel{.role = role,
                .term = fused != nullptr ? Term::kElement : staged_term,
                .element = element,
                .load = fused != nullptr ? fused : staged,
                .merge = merge,
                .lifts = masked_ && !caller_masks_ && staged_term != Term::kUse});
  }

  void AddTally(Role role, Term term) {
    Add(role, Reducer::kSum, recipe_.real, x_, std::nullopt, term, recipe_.real);
  }

  void AddPlain(Reducer reducer, DType lane, Role role = Role::kValues) {
    Add(role, reducer, lane, x_, Load::kValues, Term::kConverted, lane);
  }

  void AddSum() {
    if (!op_.weights) return AddPlain(Reducer::kSum, recipe_.real);
    Add(Role::kValues, Reducer::kSum, recipe_.real, x_,
        caller_masks_ ? std::optional(Load::kWeighted) : std::nullopt, Term::kWeighted,
        recipe_.real);
  }

  FoldParams& AddPowers(DType lane, Role role = Role::kValues) {
    std::optional<Load> load;
    if (op_.p == 1) load = Load::kMagnitudes;
    if (op_.p == 2) load = Load::kSquares;
    if (op_.p == 3) load = Load::kCubes;
    FoldParams& params = Add(role, Reducer::kSum, lane, x_, load, Term::kPower, lane).params;
    params.p = op_.p;
    return params;
  }

  // Raises every term but a true zero to a floor, so that a sum of 0 needs no second look.
  void AddPowersForRoot() {
    const double least_term = recipe_.real == DType::kFloat32 ? 0x1p-120 : 0x1p-1000;
    FoldParams& params = AddPowers(recipe_.real);
    params.clamps = op_.fn == Fn::kPowerMean;
    params.floor = std::max(std::pow(least_term, 1 / op_.p), params.clamps ? op_.eps : 0);
    // What the floor adds must be far below the promised error.
    const double margin = recipe_.real == DType::kFloat32 ? 0x1p22 : 0x1p50;
    recipe_.least_trusted_sum = least_term * margin * group_size_;
    recipe_.most_trusted_sum = recipe_.real == DType::kFloat32 ? 0x1p127 : 0x1p1023;
    // Quotients can be in range where the norm is not.
    if (op_.normalize && op_.p < 1) {
      recipe_.least_trusted_sum = std::max(recipe_.least_trusted_sum, std::pow(least_term, op_.p));
      recipe_.most_trusted_sum = std::pow(recipe_.most_trusted_sum, op_.p);
    }
  }

  void AddExtreme(bool largest, DType order) {
    recipe_.stored = order;
    if (IsFloat(order) && SizeOf(order) >= 4) {
      return AddPlain(largest ? Reducer::kFloatMax : Reducer::kFloatMin, order);
    }
    const DType lane = SignedOfSize(SizeOf(order));
    Add(Role::kValues, IsFloat(order) ? Reducer::kHalfExtreme : Reducer::kExtreme, lane, lane,
        Load::kValues, Term::kConverted, lane);
    SetKeys(largest, IsFloat(order) ? MantissaBits(order) : 0, IsUnsigned(order));
  }

  void SetKeys(bool largest, int mantissa_bits, bool is_unsigned) {
    Channel& channel = recipe_.channels.back();
    const int64_t below_sign =
        std::numeric_limits<int64_t>::max() >> (64 - 8 * SizeOf(channel.merge->lane));
    channel.params.bias = (int64_t{1} << mantissa_bits) - 1;
    channel.params.flip = (is_unsigned ? ~below_sign : 0) ^ (largest ? 0 : -1);
  }

  // As the largest or smallest unsigned integer, which is 0 only where the answer is false.
  void AddTruthTest() {
    const DType lane = IsFloat(x_) ? DType::kInt8 : SignedOfSize(SizeOf(x_));
    Add(Role::kValues, Reducer::kExtreme, lane, IsFloat(x_) ? x_ : lane, Load::kValues,
        Term::kNonzero, lane);
    SetKeys(op_.fn == Fn::kAny, 0, true);
    recipe_.stored = lane;
  }

  DType RankLane() const {
    double positions = 1;
    for (const Axis& axis : op_.axes) {
      if (axis.index_stride == 0) continue;
      positions *= static_cast<double>(axis.size + axis.pad_before + axis.Reach());
    }
    return SizeOf(x_) == 8 || positions >= 0x1p28 ? DType::kInt64 : DType::kInt32;
  }

  void AddArgument() {
    const DType lane = RankLane();
    const DType floats = lane == DType::kInt32 ? DType::kFloat32 : DType::kFloat64;
    Channel& channel = Add(Role::kValues, Reducer::kArgument, lane, x_, Load::kValues,
                           Term::kConverted, IsFloat(x_) || SizeOf(x_) <= 2 ? floats : lane);
    channel.params.smallest = op_.fn == Fn::kArgmin;
    channel.params.last = op_.last_index;
    recipe_.formula = Formula::kIndex;
  }

  void AddFirstOrLast() {
    if (!masked_) {
      recipe_.picks = true;
      return AddExtreme(true, x_);
    }
    const DType lane = RankLane();
    Add(Role::kValues, Reducer::kBestRank, lane, SignedOfSize(SizeOf(x_)), Load::kValues,
        Term::kConverted, lane)
        .params.last = op_.fn == Fn::kLast;
    recipe_.stored = x_;
  }

  void AddMoments() {
    recipe_.formula = Formula::kVariance;
    // An int64 may need more than a pivot to be exact as a double.
    if (!op_.weights && x_ != DType::kInt64) return AddPlain(Reducer::kMoments, recipe_.real);
    Add(Role::kValues, Reducer::kMoments, recipe_.real, x_, std::nullopt, Term::kMoment,
        recipe_.real);
  }

  void AddValues() {
    switch (op_.fn) {
      case Fn::kMax:
      case Fn::kMin:
        return AddExtreme(op_.fn == Fn::kMax, x_);
      case Fn::kFirst:
      case Fn::kLast:
        return AddFirstOrLast();
      case Fn::kArgmax:
      case Fn::kArgmin:
        return AddArgument();
      case Fn::kAny:
      case Fn::kAll:
        return AddTruthTest();
      case Fn::kCount:
        recipe_.formula = Formula::kCount;
        return;
      case Fn::kSum:
        return AddSum();
      case Fn::kMean:
        recipe_.formula = Formula::kMean;
        return AddSum();
      case Fn::kSumSqrtN:
        recipe_.formula = Formula::kSumSqrtN;
        return AddSum();
      case Fn::kLogSum:
        recipe_.formula = Formula::kLogSum;
        return AddSum();
      case Fn::kProd:
        return AddPlain(Reducer::kProduct, recipe_.real);
      case Fn::kL1:
      case Fn::kSumSquares:
        if (!op_.normalize) {
          AddPowers(recipe_.real);
          return;
        }
        [[fallthrough]];
      case Fn::kL2:
      case Fn::kLp:
      case Fn::kPowerMean:
        recipe_.formula = op_.fn == Fn::kPowerMean ? Formula::kPowerMean : Formula::kRoot;
        return AddPowersForRoot();
      case Fn::kVar:
      case Fn::kStd:
        return AddMoments();
      case Fn::kLogSumExp:
        recipe_.formula = Formula::kLogSumExp;
        return AddPlain(Reducer::kLogSumExp, recipe_.real);
    }
  }

  // In the narrowest lanes that no data can overflow.
  void AddExactValues() {
    const bool multiplies = op_.fn == Fn::kProd;
    const bool raises = op_.p == 2 || (op_.p == 1 && !IsUnsigned(x_));
    const double largest = LargestMagnitude(x_);
    const double bound = multiplies
                             ? std::pow(largest, group_size_)
                             : std::pow(largest, raises ? op_.p : 1) * std::max(group_size_, 1.0);
    DType lane = DType::kInt64;
    if (!multiplies && bound < 0x1p31) lane = DType::kInt32;
    if (!multiplies && !raises && bound < 0x1p15 && x_ != DType::kBool) lane = DType::kInt16;
    recipe_.stored = lane;
    if (op_.fn == Fn::kMean) recipe_.formula = Formula::kMean;
    // Below this, a float quotient rounds to the same integer as the true one.
    if (bound >= (op_.fn == Fn::kMean ? 0x1p23 : 0x1p63)) recipe_.real = DType::kFloat64;

    const auto is_regular = [](const Axis& axis) {
      return axis.IsWindow() && axis.Interior().end - axis.Interior().begin == axis.outputs;
    };
    const auto taps = static_cast<uint64_t>(op_.MaxGroupSize());
    if (op_.fn == Fn::kMean && !masked_ && std::has_single_bit(taps) && taps > 1 &&
        std::ranges::all_of(op_.axes, is_regular)) {
      recipe_.mean_shift = std::countr_zero(taps);
    }

    const auto add = [&](Role role, DType as) {
      if (raises) {
        AddPowers(as, role);
      } else {
        AddPlain(multiplies ? Reducer::kProduct : Reducer::kSum, as, role);
      }
    };
    add(Role::kValues, lane);
    if (bound < 0x1p63) return;
    if (raises || multiplies) return add(Role::kEstimates, DType::kFloat64);
    Add(Role::kEstimates, Reducer::kSum, DType::kFloat64, x_, Load::kEstimates, Term::kConverted,
        DType::kFloat64);
  }

  const Op& op_;
  const SimdTarget& target_;
  const bool caller_masks_;
  const bool masked_;
  const DType x_;
  const double group_size_;
  Recipe recipe_;
};

}  // namespace

bool Recipe::Has(Channel::Role role) const {
  return std::ranges::count(channels, role, &Channel::role) > 0;
}

bool Recipe::NeedsCounts() const {
  return may_be_empty || formula == Formula::kCount || formula == Formula::kMean ||
         formula == Formula::kSumSqrtN || formula == Formula::kPowerMean;
}

bool Recipe::ReadsInPlace() const {
  return !op->dequantize && std::ranges::all_of(channels, [](const Channel& channel) {
    return channel.term == Term::kElement && !channel.lifts;
  });
}

bool Recipe::StatesHaveResultType() const {
  return stored == result && result != DType::kBool && channels[0].merge->fields == 1;
}

bool Recipe::NeedsNoFinish() const {
  return formula == Formula::kStored && channels.size() == 1 && !may_be_empty &&
         StatesHaveResultType();
}

bool Recipe::IsPlainMean() const {
  return formula == Formula::kMean && !op->exact && channels.size() == 1 && !may_be_empty;
}

bool Recipe::TrustsPowers(double sum) const {
  return !((sum > 0 && sum < least_trusted_sum) || sum > most_trusted_sum);
}

Recipe MakeRecipe(const Op& op, const SimdTarget& target, bool caller_masks) {
  return RecipeMaker(op, target, caller_masks).Make();
}

Recipe MakeScaledRecipe(const Op& op, const SimdTarget& target) {
  const Loops* const loops =
      target.Find(Reducer::kScaledPowers, DType::kFloat64, Load::kStates, DType::kFloat64);
  const bool clamps = op.fn == Fn::kPowerMean;
  const Channel channel = {.role = Role::kValues,
                           .term = Term::kMagnitude,
                           .element = op.dequantize ? DType::kFloat32 : op.x_dtype,
                           .load = loops,
                           .merge = loops,
                           .lifts = op.mask || op.skip_nan,
                           .params = {.p = op.p, .floor = clamps ? op.eps : 0, .clamps = clamps}};
  return {.op = &op, .target = &target, .channels = {channel}};
}

}  // namespace poolserve::cpu
