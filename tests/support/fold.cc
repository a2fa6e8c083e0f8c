#include "tests/support/fold.h"

#include <algorithm>
#include <limits>

namespace poolserve::test {
namespace {

using Elements = std::vector<Element>;
__extension__ using Int128 = __int128;

// The documented error bounds and the range of an accumulator.
struct Precision {
  template <typename T>
  static Precision Of(Real factor) {
    using Limits = std::numeric_limits<T>;
    return {4e-6L * factor,    2e-5L * factor, 1e-7L * factor,      Limits::epsilon(),
            Limits::max() / 2, Limits::min(),  Limits::denorm_min()};
  }
  static Precision Of(DType accumulator) {
    return accumulator == DType::kFloat64 ? Of<double>(1e-8L) : Of<float>(1);
  }

  Real sum;
  Real relative;
  Real factor;
  Real epsilon;
  Real largest;
  Real smallest_normal;
  Real quantum;  // What one operation may lose to underflow.
};

template <typename Term>
Real SumOf(const Elements& elements, Term term) {
  Real sum = 0;
  for (const Element& element : elements) sum += term(element);
  return sum;
}

Real FiniteMagnitude(Real value) { return std::isfinite(value) ? std::abs(value) : 0; }

bool HasNan(const Elements& elements) {
  return std::ranges::any_of(elements, [](const Element& e) { return std::isnan(e.value); });
}

const Element& Extreme(const Elements& elements, bool largest, bool last) {
  const auto beats = [&](Real a, Real b) {
    return !std::isnan(b) && (std::isnan(a) || (largest ? a > b : a < b));
  };
  const Element* best = elements.data();
  for (const Element& element : elements) {
    if (last ? !beats(best->value, element.value) : beats(element.value, best->value)) {
      best = &element;
    }
  }
  return *best;
}

Real ExactMean(Int128 total, int64_t count, const Step& step, DType result) {
  if (result == DType::kBool) return total != 0 ? 1 : 0;
  const Int128 quotient = total / count;
  const Int128 twice_rest = 2 * (total < 0 ? -(total % count) : total % count);
  const Rounding rounding = step.rounding.value_or(Rounding::kNearestEven);
  const bool tie_goes_away = rounding == Rounding::kNearestAway || quotient % 2 != 0;
  const bool away = rounding != Rounding::kTowardZero &&
                    (twice_rest > count || (twice_rest == count && tie_goes_away));
  return static_cast<Real>(away ? quotient + (total < 0 ? -1 : 1) : quotient);
}

Real FoldIntegers(const Step& step, const Members& group, DType result) {
  // Products and squares stop growing here: past int64, and safe to multiply by any int64.
  constexpr Int128 kCap = (Int128{1} << 63) + 2;
  Int128 total = step.fn == Fn::kProd ? 1 : 0;
  for (const Element& element : group.elements) {
    const Int128 value = static_cast<int64_t>(element.value);
    if (step.fn == Fn::kProd) {
      total = std::clamp(total * value, -kCap, kCap);
    } else if (step.fn == Fn::kSumSquares) {
      total += std::min(value * value, kCap);
    } else {
      total += step.fn == Fn::kL1 && value < 0 ? -value : value;
    }
  }
  if (step.fn != Fn::kMean) return static_cast<Real>(total);
  total += group.padding * static_cast<Int128>(group.padding_value);
  return ExactMean(total, std::ssize(group.elements) + group.padding, step, result);
}

// The weighted sum over `divisor`. `cancellation` is how much the divisor magnifies errors.
Answer ScaledSum(const Members& group, Real divisor, Real cancellation, const Precision& p) {
  const Elements& elements = group.elements;
  const Real padding = group.padding * group.padding_value;
  const Real sum = padding + SumOf(elements, [](auto& e) { return e.value * e.weight; });
  const Real magnitude = std::abs(padding) + SumOf(elements, [](auto& e) {
                           return FiniteMagnitude(e.value * e.weight);
                         });
  if (magnitude > p.largest && !std::isnan(sum)) return Answer::Unbounded(sum / divisor);
  const Real error = p.sum * magnitude * cancellation + elements.size() * p.quantum;
  return Answer::Near(sum / divisor, error / std::abs(divisor) + p.quantum);
}

Answer LogSum(const Members& group, const Precision& p) {
  const Answer sum = ScaledSum(group, 1, 1, p);
  const auto log = [&](Real x, Real direction) {
    return std::log(x) + direction * 2 * p.epsilon * FiniteMagnitude(std::log(x));
  };
  return {std::log(sum.value), sum.low < 0 ? -INFINITY : log(sum.low, -1), log(sum.high, 1),
          sum.may_be_nan || sum.low < 0};
}

Answer LogSumExp(const Elements& elements, const Precision& p) {
  const Real top = Extreme(elements, true, false).value;
  if (!std::isfinite(top)) return Answer::Exactly(top);
  const Real value =
      top + std::log(SumOf(elements, [&](auto& e) { return std::exp(e.value - top); }));
  return Answer::Near(value, p.relative * (1 + std::abs(value)));
}

Answer Product(const Elements& elements, const Precision& p) {
  Real product = 1;
  Real growth = 1;
  Real decay = 1;
  for (const Element& element : elements) {
    product *= element.value;
    const Real magnitude = FiniteMagnitude(element.value);
    if (magnitude != 0) (magnitude > 1 ? growth : decay) *= magnitude;
  }
  if (!HasNan(elements) && (growth > p.largest || decay < p.smallest_normal)) {
    return Answer::Unbounded(product);
  }
  return Answer::Near(product, p.factor * elements.size() * std::abs(product));
}

// (sum of magnitude(x)^exponent / divisor)^(1 / exponent).
template <typename Magnitude>
Real RootOfPowers(const Elements& elements, Real exponent, Real divisor, Magnitude magnitude) {
  if (HasNan(elements)) return NAN;
  Real top = 0;
  for (const Element& element : elements) top = std::max(top, magnitude(element.value));
  if (top == 0 || std::isinf(top)) return top;
  const Real sum = SumOf(elements, [&](auto& e) -> Real {
    // In double, which is ample for a ratio and many times faster.
    return std::pow(static_cast<double>(magnitude(e.value) / top), static_cast<double>(exponent));
  });
  return top * std::pow(sum / divisor, 1 / exponent);
}

Real Exponent(const Step& step) {
  return step.fn == Fn::kL1 ? 1 : step.fn == Fn::kL2 ? 2 : step.p.value_or(NAN);
}

Real Norm(const Step& step, const Elements& elements) {
  return RootOfPowers(elements, Exponent(step), 1, [](Real x) { return std::abs(x); });
}

Answer NearPower(const Step& step, Real value, const Precision& p) {
  return Answer::Near(value,
                      p.relative / std::min<Real>(Exponent(step), 1) * std::abs(value) + p.quantum);
}

Answer Variance(const Step& step, const Elements& elements, Real weight, const Precision& p) {
  const Real freedom = weight - step.correction;
  if (freedom <= 0) return Answer::Exactly(NAN);
  const Real origin = std::ranges::max(elements, {}, &Element::weight).value;
  const Real mean =
      SumOf(elements, [&](auto& e) { return e.weight * (e.value - origin); }) / weight;
  const auto square = [&](const Element& e) {
    return (e.value - origin - mean) * (e.value - origin - mean);
  };
  const Real variance = SumOf(elements, [&](auto& e) { return e.weight * square(e); }) / freedom;
  if (std::isnan(variance)) return Answer::Exactly(NAN);
  const auto finish = [&](Real v) { return step.fn == Fn::kStd ? std::sqrt(v) : v; };
  const Real largest_partial = SumOf(elements, [&](auto& e) {
    return std::max<Real>(e.weight, 1) * (std::abs(e.value) + 4 * elements.size() * square(e));
  });
  if (largest_partial > p.largest || std::ranges::min(elements, {}, &Element::weight).weight < 0) {
    return Answer::Unbounded(finish(variance));
  }
  const Real underflow = (1 + 2 * (weight + elements.size()) / freedom) * p.quantum;
  return {finish(variance), finish(std::max<Real>(variance - underflow, 0)) * (1 - p.relative),
          finish(variance + underflow) * (1 + p.relative)};
}

// The functions that take weights.
std::optional<Answer> FoldWeighted(const Step& step, const Members& group, const Precision& p) {
  const Elements& elements = group.elements;
  const Real weight = group.padding + SumOf(elements, [](auto& e) { return e.weight; });
  const Real magnitude =
      group.padding + SumOf(elements, [](auto& e) { return std::abs(e.weight); });
  const auto leaves_range = [&](const Element& e) {
    const Real term = step.fn == Fn::kSumSqrtN ? e.weight * e.weight : std::abs(e.weight);
    return term != 0 && !(term >= p.smallest_normal && term * elements.size() <= p.largest);
  };
  if (std::ranges::any_of(elements, leaves_range)) return Answer::Unbounded(NAN);
  if (step.fn == Fn::kSum) return ScaledSum(group, 1, 1, p);
  if (magnitude == 0) return std::nullopt;
  if (step.fn == Fn::kSumSqrtN) {
    const Real squares = SumOf(elements, [](auto& e) { return e.weight * e.weight; });
    return ScaledSum(group, std::sqrt(squares), 1, p);
  }
  if (std::abs(weight) <= p.sum * magnitude) return Answer::Unbounded(NAN);
  if (step.fn == Fn::kMean) return ScaledSum(group, weight, magnitude / std::abs(weight), p);
  return Variance(step, elements, weight, p);
}

}  // namespace

std::optional<Answer> Fold(const Step& step, const Members& group, const Arithmetic& arithmetic) {
  if (arithmetic.exact && (IsExactOnIntegers(step.fn) || step.fn == Fn::kMean)) {
    return Answer::Exactly(FoldIntegers(step, group, arithmetic.result));
  }
  const Elements& elements = group.elements;
  const Precision p = Precision::Of(arithmetic.accumulator);
  const auto is_set = [](const Element& element) { return element.value != 0; };
  switch (step.fn) {
    case Fn::kMax:
    case Fn::kMin:
      return Answer::Exactly(Extreme(elements, step.fn == Fn::kMax, false).value);
    case Fn::kArgmax:
    case Fn::kArgmin:
      return Answer::Exactly(Extreme(elements, step.fn == Fn::kArgmax, step.last_index).position);
    case Fn::kFirst:
      return Answer::Exactly(elements.front().value);
    case Fn::kLast:
      return Answer::Exactly(elements.back().value);
    case Fn::kCount:
      return Answer::Exactly(elements.size());
    case Fn::kAny:
      return Answer::Exactly(std::ranges::any_of(elements, is_set) ? 1 : 0);
    case Fn::kAll:
      return Answer::Exactly(std::ranges::all_of(elements, is_set) ? 1 : 0);
    case Fn::kProd:
      return Product(elements, p);
    case Fn::kSumSquares: {
      const Real sum = SumOf(elements, [](auto& e) { return e.value * e.value; });
      return Answer::Near(sum, p.relative * sum + elements.size() * p.quantum);
    }
    case Fn::kL1:
    case Fn::kL2:
    case Fn::kLp:
      return NearPower(step, Norm(step, elements), p);
    case Fn::kPowerMean: {
      const auto raised = [&](Real x) { return std::max<Real>(x, step.eps.value_or(1e-6)); };
      return NearPower(step, RootOfPowers(elements, Exponent(step), elements.size(), raised), p);
    }
    case Fn::kLogSum:
      return LogSum(group, p);
    case Fn::kLogSumExp:
      return LogSumExp(elements, p);
    default:
      return FoldWeighted(step, group, p);
  }
}

std::vector<Answer> Normalized(const Step& step, const Members& group,
                               const Arithmetic& arithmetic) {
  const Precision p = Precision::Of(arithmetic.accumulator);
  const Real divisor = std::max<Real>(Norm(step, group.elements), step.eps.value_or(1e-12));
  std::vector<Answer> answers;
  for (const Element& element : group.elements) {
    answers.push_back(NearPower(step, element.value / divisor, p));
  }
  return answers;
}

}  // namespace poolserve::test
