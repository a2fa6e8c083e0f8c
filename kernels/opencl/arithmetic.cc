#include "kernels/opencl/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"

namespace poolserve::opencl {
namespace {

static_assert(kF64 == static_cast<int>(DType::kFloat64) &&
              kF16 == static_cast<int>(DType::kFloat16));
static_assert(kSegments == static_cast<int>(Axis::Kind::kSegments));
static_assert(kTowardZero == static_cast<int>(Rounding::kTowardZero));

// Each addition may lose 2^-24, and a sum is promised to 4e-6.
constexpr double kMostPlainAdditions = 56;

struct Recipe {
  uint8_t term;
  uint8_t reducer;
  uint8_t formula = kAsIs;
};

Recipe RecipeOf(const Op& op) {
  if (op.normalize) return {kMagnitude, kScaledPowers, kNormalizer};
  switch (op.fn) {
    case Fn::kMax:
      return {kValue, kMaximum};
    case Fn::kMin:
      return {kNegated, kMaximum};
    case Fn::kFirst:
    case Fn::kLast:
      return {kValue, kPick};
    case Fn::kMean:
      return {kValue, kCompensatedSum, kMean};
    case Fn::kSum:
      return {kValue, kCompensatedSum};
    case Fn::kProd:
      return op.exact ? Recipe{kValue, kIntegerProduct} : Recipe{kValue, kProduct};
    case Fn::kL1:
      return {kMagnitude, kCompensatedSum};
    case Fn::kSumSquares:
      return {kSquare, kCompensatedSum};
    case Fn::kL2:
    case Fn::kLp:
      return {kMagnitude, kScaledPowers};
    case Fn::kPowerMean:
      return {kAtLeastEps, kScaledPowers, kMean};
    case Fn::kVar:
      return {kValue, kMoments};
    case Fn::kStd:
      return {kValue, kMoments, kRoot};
    case Fn::kLogSum:
      return {kValue, kCompensatedSum, kLogarithm};
    case Fn::kLogSumExp:
      return {kValue, kScaledExponentials};
    case Fn::kSumSqrtN:
      return {kValue, kCompensatedSum, kOverRootOfCount};
    case Fn::kArgmax:
      return {kValue, kArgument};
    case Fn::kArgmin:
      return {kNegated, kArgument};
    case Fn::kCount:
      return {kValue, kMaximum, kCount};
    case Fn::kAny:
      return {kIsNonzero, kMaximum};
    case Fn::kAll:
      return {kIsZero, kMaximum};
  }
  return {};
}

std::pair<int64_t, int64_t> IntegerRange(DType dtype) {
  if (dtype == DType::kInt64) return {INT64_MIN, INT64_MAX};
  const int64_t codes = int64_t{1} << 8 * SizeOf(dtype);
  if (dtype == DType::kUint8 || dtype == DType::kUint16) return {0, codes - 1};
  return {-codes / 2, codes / 2 - 1};
}

int64_t EmptyInteger(const Op& op) {
  const double value = op.empty_value;
  if (std::isnan(value)) return 0;
  if (op.result_dtype == DType::kBool) return value != 0 ? 1 : 0;
  if (value >= 0x1p63) return INT64_MAX;
  const double rounded = op.rounding == Rounding::kNearestEven   ? std::nearbyint(value)
                         : op.rounding == Rounding::kNearestAway ? std::round(value)
                                                                 : value;
  return static_cast<int64_t>(std::max(rounded, -0x1p63));
}

void SetExponent(const Op& op, Params& params) {
  // Past these bounds a float cannot hold the exponent or its inverse, and results no longer move.
  const double p = std::clamp(op.p, 1e-30, 1e30);
  params.exponent = static_cast<float>(p);
  if (params.traits.reducer == kScaledPowers && (p == 1 || p == 2 || p == 3)) {
    params.traits.power = static_cast<uint8_t>(p);
  }
  params.root = static_cast<float>(1 / p);
  // How far an element may pass the scale: its term then stays below 2^20.
  params.slack =
      op.fn == Fn::kLogSumExp ? 13 : static_cast<float>(std::exp2(20 / std::max(p, 1.0)));
}

}  // namespace

absl::StatusOr<Params> ArithmeticOf(const Op& op) {
  if (SizeOf(op.x_dtype) > 2 && op.x_dtype != DType::kFloat32) {
    return absl::FailedPreconditionError(
        absl::StrCat("it computes in float32, which does not hold every ", Name(op.x_dtype)));
  }
  if (op.result_dtype == DType::kFloat64) {
    return absl::FailedPreconditionError("it computes in float32, and the result is float64");
  }
  Recipe recipe = RecipeOf(op);
  auto largest_total = static_cast<double>(op.MaxGroupSize());
  if (op.exact && recipe.reducer == kCompensatedSum) {
    const auto largest = static_cast<double>((1 << 8 * SizeOf(op.x_dtype)) - 1);
    largest_total *= recipe.term == kSquare ? largest * largest : largest;
    recipe.reducer = largest_total <= 0x1p24 ? kPlainSum : kIntegerSum;
  }
  if (largest_total >= 0x1p62) return absl::FailedPreconditionError("the groups are too large");

  Params params{};
  params.traits = {.term = recipe.term,
                   .reducer = recipe.reducer,
                   .formula = recipe.formula,
                   .x_type = static_cast<uint8_t>(op.x_dtype),
                   .result_type = static_cast<uint8_t>(op.result_dtype),
                   .extras = op.mask || op.weights || op.skip_nan || op.dequantize};
  params.min_count = op.min_count;
  params.empty_real = static_cast<float>(op.empty_value);
  if (!IsFloat(op.result_dtype)) {
    params.empty_integer = EmptyInteger(op);
    std::tie(params.lowest, params.highest) = IntegerRange(op.result_dtype);
  }
  SetExponent(op, params);
  params.eps = static_cast<float>(op.eps);
  const double correction = std::min(op.correction, 0x1p63);
  params.correction = static_cast<float>(correction);
  params.correction_rest = static_cast<float>(correction - params.correction);
  const Quantization codes = op.dequantize.value_or(Quantization{});
  params.scale = codes.scale;
  params.zero_point = static_cast<float>(codes.zero_point);
  params.pad_value = static_cast<int32_t>(op.pad_value);
  params.rounding = static_cast<uint8_t>(op.rounding);
  params.exact = op.exact;
  params.last = op.last_index || op.fn == Fn::kLast;
  params.skip_nan = op.skip_nan;
  params.counts_padding = op.count_include_pad;
  params.has_weights = op.weights.has_value();
  return params;
}

void SimplifySum(double depth, Params& params) {
  if (params.traits.reducer == kCompensatedSum && !params.has_weights &&
      depth <= kMostPlainAdditions) {
    params.traits.reducer = kPlainSum;
  }
}

}  // namespace poolserve::opencl
