// The element-wise loops that prepare a tile for folding, or scale it afterwards.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/term_maps.cc"
#include "hwy/foreach_target.h"
// Those below are compiled once for each target.
#include "kernels/cpu/simd/install.h"
#include "kernels/cpu/simd/sources-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

namespace {

// Compares the bits without the sign: above 0 is nonzero, and above infinity is NaN.
template <class Bits>
void TestBits(DType dtype, bool for_nan, const std::byte* HWY_RESTRICT src,
              uint8_t* HWY_RESTRICT dst, int64_t count) {
  const Bits kept = Limits<Bits>::max() >> (IsFloat(dtype) ? 1 : 0);
  if (!for_nan) {
    for (int64_t i = 0; i < count; ++i) dst[i] = (Get<Bits>(src, i) & kept) != 0;
    return;
  }
  const auto infinity = static_cast<Bits>(kept >> MantissaBits(dtype) << MantissaBits(dtype));
  for (int64_t i = 0; i < count; ++i)
    dst[i] &= static_cast<Bits>(Get<Bits>(src, i) & kept) <= infinity;
}

template <bool kForNan>
void Test(DType dtype, const std::byte* src, uint8_t* dst, int64_t count) {
  switch (SizeOf(dtype)) {
    case 1:
      return TestBits<uint8_t>(dtype, kForNan, src, dst, count);
    case 2:
      return TestBits<uint16_t>(dtype, kForNan, src, dst, count);
    case 4:
      return TestBits<uint32_t>(dtype, kForNan, src, dst, count);
    default:
      return TestBits<uint64_t>(dtype, kForNan, src, dst, count);
  }
}

void Dequantize(const Quantization& quantization, float* values, int64_t count) {
  const auto zero_point = static_cast<float>(quantization.zero_point);
  const float scale = quantization.scale;
  for (int64_t i = 0; i < count; ++i) values[i] = (values[i] - zero_point) * scale;
}

template <class T>
void MultiplyRow(std::byte* HWY_RESTRICT values, const std::byte* HWY_RESTRICT factors,
                 int64_t count) {
  for (int64_t i = 0; i < count; ++i) Put<T>(values, i, Get<T>(values, i) * Get<T>(factors, i));
}

void Multiply(DType lane, std::byte* values, const std::byte* factors, int64_t count) {
  (lane == DType::kFloat32 ? MultiplyRow<float> : MultiplyRow<double>)(values, factors, count);
}

template <class T>
void RaiseFloats(const FoldParams& params, std::byte* values, int64_t count) {
  auto* const data = reinterpret_cast<T*>(values);
  const PowerBase<T> base(params);
  const Power<T> power(params.p);
  // Small whole powers are cheaper and closer as products.
  const int factors =
      params.p <= 8 && params.p == std::trunc(params.p) ? static_cast<int>(params.p) : 0;
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    const Vec<T> x = base(hn::LoadU(Tag<T>(), data + i));
    Vec<T> raised = factors == 0 ? power(x) : x;
    for (int factor = 1; factor < factors; ++factor) raised = hn::Mul(raised, x);
    hn::StoreU(raised, Tag<T>(), data + i);
  }
}

// Unsigned, so that it wraps.
template <class T>
void RaiseIntegers(const FoldParams& params, std::byte* values, int64_t count) {
  const bool squares = params.p == 2;
  for (int64_t i = 0; i < count; ++i) {
    const T x = Get<T>(values, i);
    Put<T>(values, i, squares ? x * x : (static_cast<Signed<T>>(x) < 0 ? 0 - x : x));
  }
}

void Raise(DType lane, const FoldParams& params, std::byte* values, int64_t count) {
  if (IsFloat(lane)) {
    (SizeOf(lane) == 4 ? RaiseFloats<float> : RaiseFloats<double>)(params, values, count);
  } else {
    (SizeOf(lane) == 4 ? RaiseIntegers<uint32_t> : RaiseIntegers<uint64_t>)(params, values, count);
  }
}

template <class T>
void AddRankRow(std::byte* HWY_RESTRICT ranks, const std::byte* HWY_RESTRICT origins, int64_t base,
                int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    Put<T>(ranks, i, Get<T>(ranks, i) + Get<T>(origins, i) + static_cast<T>(base));
  }
}

void AddRanks(DType lane, std::byte* ranks, const std::byte* origins, int64_t base, int64_t count) {
  (SizeOf(lane) == 4 ? AddRankRow<uint32_t> : AddRankRow<uint64_t>)(ranks, origins, base, count);
}

template <class T>
void DivideGroupsOf(const std::byte* HWY_RESTRICT src, const std::byte* HWY_RESTRICT divisors,
                    std::byte* HWY_RESTRICT dst, int64_t samples, int64_t taps, int64_t inner) {
  for (int64_t s = 0, at = 0; s < samples; ++s) {
    if (inner == 1) {
      const T divisor = Get<T>(divisors, s);
      for (int64_t t = 0; t < taps; ++t, ++at) Put<T>(dst, at, Get<T>(src, at) / divisor);
      continue;
    }
    // Narrow rows are divided many at a time, by their divisors repeated.
    constexpr int64_t kRepeats = 16;
    T repeated[kRepeats * kRepeats];
    const std::byte* row = divisors + s * inner * sizeof(T);
    int64_t width = inner;
    if (inner < kRepeats && taps > kRepeats) {
      for (int64_t i = 0; i < kRepeats; ++i)
        std::memcpy(repeated + i * inner, row, inner * sizeof(T));
      row = reinterpret_cast<const std::byte*>(repeated);
      width *= kRepeats;
    }
    for (const int64_t end = at + taps * inner; at < end;) {
      const int64_t count = std::min(width, end - at);
      for (int64_t i = 0; i < count; ++i, ++at) Put<T>(dst, at, Get<T>(src, at) / Get<T>(row, i));
    }
  }
}

void DivideGroups(DType lane, const std::byte* src, const std::byte* divisors, std::byte* dst,
                  int64_t samples, int64_t taps, int64_t inner) {
  (SizeOf(lane) == 4 ? DivideGroupsOf<float> : DivideGroupsOf<double>)(src, divisors, dst, samples,
                                                                       taps, inner);
}

}  // namespace

void InstallTermMaps(SimdTarget& target) {
  target.terms = {.nonzero = Test<false>,
                  .clear_where_nan = Test<true>,
                  .dequantize = Dequantize,
                  .multiply = Multiply,
                  .power = Raise,
                  .add_ranks = AddRanks,
                  .divide_groups = DivideGroups};
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace poolserve::cpu {
POOLSERVE_DEFINE_INSTALLER(InstallTermMaps)
}  // namespace poolserve::cpu
#endif
