// Exponentials, logarithms and powers. Highway's leave zeros, subnormals, infinities and NaNs
// undefined, and a power made from them loses a digit for each digit of its exponent.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_MATH_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_MATH_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_MATH_INL_H_
#endif

#include <array>
#include <cmath>
#include <numbers>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

template <class T>
inline constexpr int kMantissaBits = Limits<T>::digits - 1;
template <class T>
inline constexpr int kExponentBias = Limits<T>::max_exponent - 1;

template <class T, size_t kTerms>
HWY_INLINE Vec<T> Polynomial(Vec<T> x, const std::array<double, kTerms>& coefficients) {
  // Even and odd terms apart, which halves the wait for the result.
  const Vec<T> square = hn::Mul(x, x);
  Vec<T> sums[2];
  sums[(kTerms - 1) % 2] = Splat<T>(coefficients[kTerms - 1]);
  sums[kTerms % 2] = Splat<T>(coefficients[kTerms - 2]);
#pragma GCC unroll 16
  for (size_t i = 3; i <= kTerms; ++i) {
    Vec<T>& sum = sums[(kTerms - i) % 2];
    sum = hn::MulAdd(sum, square, Splat<T>(coefficients[kTerms - i]));
  }
  return hn::MulAdd(sums[1], x, sums[0]);
}

template <size_t kTerms>
constexpr std::array<double, kTerms> Exp2Series() {
  std::array<double, kTerms> terms = {1};
  for (size_t i = 1; i < kTerms; ++i) {
    terms[i] = terms[i - 1] * std::numbers::ln2 / static_cast<double>(i);
  }
  return terms;
}

// log2((1 + s) / (1 - s)) / s, in powers of s squared.
template <size_t kTerms>
constexpr std::array<double, kTerms> Log2Series() {
  std::array<double, kTerms> terms = {};
  for (size_t i = 0; i < kTerms; ++i) {
    terms[i] = 2 * std::numbers::log2e / static_cast<double>(2 * i + 1);
  }
  return terms;
}

// 2^x for |x| <= 1/2, to about a unit in the last place.
template <class T>
HWY_INLINE Vec<T> Exp2Fraction(Vec<T> x) {
  static constexpr auto kSeries = Exp2Series < sizeof(T) == 4 ? 7 : 13 > ();
  return Polynomial<T>(x, kSeries);
}

// Splits x into the nearest integer and 2 to that power, which must be a normal number.
template <class T>
struct PowerOfTwo {
  HWY_INLINE explicit PowerOfTwo(Vec<T> x) {
    // The sum has no bits for a fraction, and ends in the biased exponent.
    const Vec<T> shift = Splat<T>((int64_t{1} << kMantissaBits<T>)+kExponentBias<T>);
    const Vec<T> sum = hn::Add(x, shift);
    exponent = hn::Sub(sum, shift);
    value = As<T>(hn::ShiftLeft<kMantissaBits<T>>(As<Signed<T>>(sum)));
  }

  Vec<T> exponent;
  Vec<T> value;
};

// sum + exp(-distance) for distance >= 0. It stops falling where it no longer counts beside 1.
template <class T>
HWY_INLINE Vec<T> AddDecayed(Vec<T> sum, Vec<T> distance) {
  const Vec<T> x = AtLeast(Splat<T>(-kExponentBias<T> * 3 / 4),
                           hn::Mul(distance, Splat<T>(-std::numbers::log2e)));
  const PowerOfTwo<T> whole(x);
  return hn::MulAdd(Exp2Fraction<T>(hn::Sub(x, whole.exponent)), whole.value, sum);
}

// log2(x) as an integer and a part of at most 1/2, for finite x above 0.
template <class T>
struct SplitLog2 {
  HWY_INLINE explicit SplitLog2(Vec<T> x) {
    const Mask<T> subnormal = hn::Lt(x, Splat<T>(Limits<T>::min()));
    const auto bits = As<Signed<T>>(hn::IfThenElse(subnormal, hn::Mul(x, Splat<T>(0x1p64)), x));
    const auto exponent = hn::ShiftRight<kMantissaBits<T>>(
        hn::Sub(bits, As<Signed<T>>(Splat<T>(std::numbers::sqrt2 / 2))));
    whole = hn::Sub(hn::ConvertTo(Tag<T>(), exponent), hn::IfThenElseZero(subnormal, Splat<T>(64)));
    const Vec<T> mantissa = As<T>(hn::Sub(bits, hn::ShiftLeft<kMantissaBits<T>>(exponent)));
    const Vec<T> s = hn::Div(hn::Sub(mantissa, Splat<T>(1)), hn::Add(mantissa, Splat<T>(1)));
    static constexpr auto kSeries = Log2Series < sizeof(T) == 4 ? 5 : 11 > ();
    part = hn::Mul(s, Polynomial<T>(hn::Mul(s, s), kSeries));
  }

  Vec<T> whole;
  Vec<T> part;
};

template <class T>
HWY_INLINE Vec<T> Log(Vec<T> x) {
  const SplitLog2<T> log(x);
  const Vec<T> infinity = Splat<T>(Limits<T>::infinity());
  const Vec<T> finite = hn::Mul(hn::Add(log.whole, log.part), Splat<T>(std::numbers::ln2));
  const Vec<T> otherwise =
      hn::IfThenElse(hn::Eq(x, Splat<T>(0)), hn::Neg(infinity), Splat<T>(Limits<T>::quiet_NaN()));
  return hn::IfThenElse(hn::Gt(x, Splat<T>(0)), hn::IfThenElse(hn::Lt(x, infinity), finite, x),
                        otherwise);
}

// x^p for x >= 0 and p > 0.
template <class T>
class Power {
 public:
  explicit Power(double p) : p_(Splat<T>(p)) {
    // The high part has so few bits that its product with any exponent is exact.
    const int dropped = std::ilogb(p) - 11;
    const double high = std::ldexp(std::trunc(std::ldexp(p, -dropped)), dropped);
    high_ = Splat<T>(high);
    low_ = Splat<T>(p - high);
  }

  HWY_INLINE Vec<T> operator()(Vec<T> x) const {
    const SplitLog2<T> log(x);
    const Vec<T> exact = hn::Mul(high_, log.whole);
    const Vec<T> rest = hn::MulAdd(low_, log.whole, hn::Mul(p_, log.part));
    // Two factors, so that the result can overflow or be subnormal.
    const Vec<T> limit = Splat<T>(2 * kExponentBias<T> - 4);
    const Vec<T> total = hn::Clamp(hn::Add(exact, rest), hn::Neg(limit), limit);
    const PowerOfTwo<T> first(hn::Mul(total, Splat<T>(0.5)));
    const PowerOfTwo<T> second(hn::Sub(total, first.exponent));
    const Vec<T> fraction = hn::Add(hn::Sub(exact, hn::Add(first.exponent, second.exponent)), rest);
    const Vec<T> mantissa = Exp2Fraction<T>(hn::Clamp(fraction, Splat<T>(-1), Splat<T>(1)));
    const Mask<T> ordinary =
        hn::And(hn::Gt(x, Splat<T>(0)), hn::Lt(x, Splat<T>(Limits<T>::infinity())));
    return hn::IfThenElse(ordinary, hn::Mul(hn::Mul(mantissa, first.value), second.value), x);
  }

 private:
  Vec<T> p_;
  Vec<T> high_;
  Vec<T> low_;
};

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_MATH_INL_H_
