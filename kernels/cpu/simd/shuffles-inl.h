// Moves of lanes across whole vectors, which Highway 1.0.3 lacks or does slowly.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_SHUFFLES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_SHUFFLES_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_SHUFFLES_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_SHUFFLES_INL_H_
#endif

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

// Picks pieces of PermuteUnit bytes from `low` and, if there are two vectors, `high`. Negative
// indices give any value.
template <class T, int kVectors>
HWY_INLINE Vec<T> Permute(Vec<T> low, Vec<T> high, Vec<Signed<T>> indices) {
  [[maybe_unused]] constexpr int64_t kUnit = PermuteUnit(kVectorBytes, sizeof(T));
#if HWY_TARGET == HWY_AVX3_DL
  const __m512i a = As<int8_t>(low).raw;
  const __m512i b = As<int8_t>(high).raw;
  const __m512i i = indices.raw;
  if constexpr (kUnit == 1) {
    return As<T>(Vec<int8_t>{kVectors == 1 ? _mm512_permutexvar_epi8(i, a)
                                           : _mm512_permutex2var_epi8(a, i, b)});
  } else if constexpr (kUnit == 2) {
    return As<T>(Vec<int8_t>{kVectors == 1 ? _mm512_permutexvar_epi16(i, a)
                                           : _mm512_permutex2var_epi16(a, i, b)});
  } else {
    return As<T>(Vec<int8_t>{kVectors == 1 ? _mm512_permutexvar_epi32(i, a)
                                           : _mm512_permutex2var_epi32(a, i, b)});
  }
#else
  if constexpr (kVectors == 2) {
    using Unit = std::conditional_t<kUnit == 4, int32_t, int8_t>;
    return As<T>(hn::IfThenElse(hn::Gt(As<Unit>(indices), Splat<Unit>(kLanes<Unit> - 1)),
                                As<Unit>(Permute<T, 1>(high, high, indices)),
                                As<Unit>(Permute<T, 1>(low, low, indices))));
  } else {
#if HWY_TARGET == HWY_AVX2
    const __m256i a = As<int8_t>(low).raw;
    if constexpr (kUnit == 4)
      return As<T>(Vec<int8_t>{_mm256_permutevar8x32_epi32(a, indices.raw)});
    // Byte shuffles stay within a 128-bit half, so bit 4 of an index chooses the half.
    return As<T>(Vec<int8_t>{
        _mm256_blendv_epi8(_mm256_shuffle_epi8(_mm256_permute2x128_si256(a, a, 0x00), indices.raw),
                           _mm256_shuffle_epi8(_mm256_permute2x128_si256(a, a, 0x11), indices.raw),
                           _mm256_slli_epi16(indices.raw, 3))});
#else
    return As<T>(
        hn::TableLookupBytes(As<int8_t>(low), hn::And(As<int8_t>(indices), Splat<int8_t>(15))));
#endif
  }
#endif
}

// Moves lane `first` and those after it to the front. The rest get any value.
template <class T>
HWY_INLINE Vec<T> LanesFrom(Vec<T> vector, int64_t first) {
  using Unit = hwy::SignedFromSize<PermuteUnit(kVectorBytes, sizeof(T))>;
  const Vec<Unit> indices =
      hn::Add(hn::Iota(Tag<Unit>(), 0), Splat<Unit>(first * sizeof(T) / sizeof(Unit)));
  return Permute<T, 1>(vector, vector, As<Signed<T>>(indices));
}

// Leaves the even lanes of both vectors in `low`, and the odd ones in `high`.
template <class T>
HWY_INLINE void Deinterleave(Vec<T>& low, Vec<T>& high) {
  const Tag<T> tag;
#if HWY_TARGET == HWY_AVX2
  // With the halves exchanged first, all other moves stay within a half.
  const Vec<T> first = hn::ConcatLowerLower(tag, high, low);
  const Vec<T> second = hn::ConcatUpperUpper(tag, high, low);
  if constexpr (sizeof(T) == 4) {
    low = As<T>(Vec<float>{_mm256_shuffle_ps(As<float>(first).raw, As<float>(second).raw, 0x88)});
    high = As<T>(Vec<float>{_mm256_shuffle_ps(As<float>(first).raw, As<float>(second).raw, 0xDD)});
  } else {
    alignas(16) static constexpr uint8_t kEvensFirst[2][16] = {
        {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15},
        {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15}};
    Vec<uint8_t> a = As<uint8_t>(first);
    Vec<uint8_t> b = As<uint8_t>(second);
    if constexpr (sizeof(T) <= 2) {
      const Vec<uint8_t> order = hn::LoadDup128(Tag<uint8_t>(), kEvensFirst[sizeof(T) - 1]);
      a = hn::TableLookupBytes(a, order);
      b = hn::TableLookupBytes(b, order);
    }
    low = As<T>(hn::InterleaveLower(Tag<uint64_t>(), As<uint64_t>(a), As<uint64_t>(b)));
    high = As<T>(hn::InterleaveUpper(Tag<uint64_t>(), As<uint64_t>(a), As<uint64_t>(b)));
  }
#else
  const Vec<T> even = hn::ConcatEven(tag, high, low);
  high = hn::ConcatOdd(tag, high, low);
  low = even;
#endif
}

// The vector that starts at lane kFirst of `low` and goes on into `high`. It must differ from one
// of them by a move of under 16 bytes.
template <class T, int64_t kFirst>
HWY_INLINE Vec<T> Slide(Vec<T> low, Vec<T> high) {
  constexpr int kBytes = kFirst * sizeof(T);
  static_assert(kBytes % 16 != 0 && (kBytes < 16 || kBytes > kVectorBytes - 16));  // NOLINT
  const Tag<T> tag;
#if HWY_TARGET == HWY_AVX3_DL
  const Vec<T> by_blocks = As<T>(Vec<int8_t>{
      _mm512_alignr_epi64(As<int8_t>(high).raw, As<int8_t>(low).raw, kBytes < 16 ? 2 : 6)});
#elif HWY_TARGET == HWY_AVX2
  const Vec<T> by_blocks = hn::ConcatLowerUpper(tag, high, low);
#else
  const Vec<T> by_blocks = high;
#endif
  return kBytes < 16 ? hn::CombineShiftRightBytes<kBytes % 16>(tag, by_blocks, low)
                     : hn::CombineShiftRightBytes<kBytes % 16>(tag, high, by_blocks);
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_SHUFFLES_INL_H_
