// Short names for Highway's types, and all that Highway lacks or gets wrong for our purposes.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_VECTORS_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_VECTORS_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_VECTORS_INL_H_
#endif

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "hwy/highway.h"
#include "kernels/cpu/simd/element_types.h"
#include "kernels/cpu/simd_target.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
using Mask = hn::Mask<Tag<T>>;
template <class T>
using Signed = hwy::MakeSigned<T>;
template <class T>
using Limits = std::numeric_limits<T>;

inline constexpr int64_t kVectorBytes = HWY_LANES(uint8_t);
template <class T>
inline constexpr int64_t kLanes = kVectorBytes / static_cast<int64_t>(sizeof(T));

template <class T, class Value>
HWY_INLINE Vec<T> Splat(Value value) {
  return hn::Set(Tag<T>(), static_cast<T>(value));
}

template <class T, class V>
HWY_INLINE Vec<T> As(V vector) {
  return hn::BitCast(Tag<T>(), vector);
}

// Single elements at any alignment. Loops over these are vectorised by the compiler.
template <class T>
HWY_INLINE T Get(const void* data, int64_t i) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(data) + i * sizeof(T), sizeof(T));
  return value;
}

template <class T>
HWY_INLINE void Put(void* data, int64_t i, T value) {
  std::memcpy(static_cast<std::byte*>(data) + i * sizeof(T), &value, sizeof(T));
}

// A vector of `Lane`, from as many elements of a type that is no wider.
template <class Lane, class In>
HWY_INLINE Vec<Lane> LoadWidened(const In* data) {
  if constexpr (std::is_same_v<Lane, In>) {
    return hn::LoadU(Tag<Lane>(), data);
  } else if constexpr (std::is_same_v<In, Bfloat16>) {
    return As<float>(
        hn::ShiftLeft<16>(LoadWidened<int32_t>(reinterpret_cast<const uint16_t*>(data))));
  } else if constexpr (std::is_same_v<In, Float16>) {
    const auto* bits = reinterpret_cast<const uint16_t*>(data);
#if HWY_TARGET == HWY_SSSE3
    // Highway's version without F16C makes infinities and NaNs finite.
    const Vec<int32_t> half = LoadWidened<int32_t>(bits);
    const Vec<int32_t> shifted = hn::ShiftLeft<13>(hn::And(half, Splat<int32_t>(0x7FFF)));
    const Vec<float> finite = hn::Mul(As<float>(shifted), Splat<float>(0x1p112));
    const Vec<int32_t> top = hn::IfThenElseZero(hn::Gt(shifted, Splat<int32_t>(0x7BFF << 13)),
                                                Splat<int32_t>(0x7F800000));
    const Vec<int32_t> sign = hn::ShiftLeft<31>(hn::ShiftRight<15>(half));
    return hn::Or(finite, As<float>(hn::Or(top, sign)));
#else
    return hn::PromoteTo(Tag<float>(),
                         hn::BitCast(hn::Rebind<hwy::float16_t, Tag<float>>(),
                                     hn::LoadU(hn::Rebind<uint16_t, Tag<float>>(), bits)));
#endif
  } else {
    const auto narrow = hn::LoadU(hn::Rebind<In, Tag<Lane>>(), data);
    if constexpr (sizeof(Lane) == 8 && sizeof(In) < 4) {
      return hn::PromoteTo(Tag<Lane>(), hn::PromoteTo(hn::Rebind<int32_t, Tag<Lane>>(), narrow));
    } else {
      return hn::PromoteTo(Tag<Lane>(), narrow);
    }
  }
}

// Rounds to nearest even.
HWY_INLINE void StoreFloat16(Vec<float> values, Float16* data) {
  const hn::Rebind<uint16_t, Tag<float>> half_tag;
  auto* bits = reinterpret_cast<uint16_t*>(data);
#if HWY_TARGET == HWY_SSSE3
  // Highway's version without F16C truncates. Adding a power of two 13 bits above the value makes
  // the hardware round where a float16 ends.
  const Vec<float> magnitude = hn::Min(hn::Abs(values), Splat<float>(65536));
  const Vec<int32_t> exponent =
      hn::And(As<int32_t>(hn::Max(magnitude, Splat<float>(0x1p-14))), Splat<int32_t>(0x7F800000));
  const Vec<int32_t> offset = hn::Add(exponent, Splat<int32_t>(13 << 23));
  const Vec<int32_t> mantissa = hn::Sub(As<int32_t>(hn::Add(magnitude, As<float>(offset))), offset);
  const Vec<int32_t> finite =
      hn::Add(mantissa, hn::ShiftRight<13>(hn::Sub(exponent, Splat<int32_t>(113 << 23))));
  const Vec<int32_t> half = hn::IfThenElse(hn::RebindMask(Tag<int32_t>(), hn::IsNaN(values)),
                                           Splat<int32_t>(0x7E00), finite);
  const Vec<int32_t> sign =
      hn::And(hn::ShiftRight<16>(As<int32_t>(values)), Splat<int32_t>(0x8000));
  hn::StoreU(hn::DemoteTo(half_tag, hn::Or(half, sign)), half_tag, bits);
#else
  const auto half = hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag<float>>(), values);
  hn::StoreU(hn::BitCast(half_tag, half), half_tag, bits);
#endif
}

template <class T>
HWY_NOINLINE void StoreFirstLanes(Vec<T> vector, T* data, int64_t count) {
  HWY_ALIGN T lanes[kLanes<T>];
  hn::Store(vector, Tag<T>(), lanes);
  std::memcpy(static_cast<void*>(data), lanes, count * sizeof(T));
}

// Stores the lanes that fit before `end`.
template <class T>
HWY_INLINE void StoreBefore(Vec<T> vector, T* data, const T* end) {
  if (HWY_LIKELY(end - data >= kLanes<T>)) {
    hn::StoreU(vector, Tag<T>(), data);
  } else {
    StoreFirstLanes(vector, data, end - data);
  }
}

// max(floor, x), but NaN where x is. `floor` is never NaN.
template <class V>
HWY_INLINE V AtLeast(V floor, V x) {
#if HWY_ARCH_X86
  return hn::Max(floor, x);  // x86 gives the second operand when either is NaN.
#else
  return hn::IfThenElse(hn::Lt(x, floor), floor, x);
#endif
}

// Which of two NaNs an operation passes on depends on the order of its operands, and so on the copy
// of a loop that computed it. Results must not.
template <class T>
HWY_INLINE Vec<T> WithOneNan(Vec<T> x) {
  if constexpr (std::is_integral_v<T>) {
    return x;
  } else {
    return hn::IfThenElse(hn::Eq(x, x), x, Splat<T>(Limits<T>::quiet_NaN()));
  }
}

// c - a * b with one rounding, which Highway does not promise without FMA instructions.
template <class T>
HWY_INLINE Vec<T> FusedNegMulAdd(Vec<T> a, Vec<T> b, Vec<T> c) {
#if HWY_TARGET == HWY_SSSE3
  HWY_ALIGN T lanes[3][kLanes<T>];
  hn::Store(a, Tag<T>(), lanes[0]);
  hn::Store(b, Tag<T>(), lanes[1]);
  hn::Store(c, Tag<T>(), lanes[2]);
  for (int64_t i = 0; i < kLanes<T>; ++i)
    lanes[2][i] = std::fma(-lanes[0][i], lanes[1][i], lanes[2][i]);
  return hn::Load(Tag<T>(), lanes[2]);
#else
  return hn::NegMulAdd(a, b, c);
#endif
}

// On x86 it is `b` if either is NaN, and the processor's flag for invalid operations is raised.
template <bool kLargest, class V>
HWY_INLINE V HastyExtreme(V a, V b) {
  return kLargest ? hn::Max(a, b) : hn::Min(a, b);
}

// NaN if either is, and otherwise the same bits as HastyExtreme.
template <bool kLargest, class V>
HWY_INLINE V ExtremeOrNan(V a, V b) {
#if HWY_ARCH_X86
  return hn::IfThenElse(hn::Eq(a, a), HastyExtreme<kLargest>(a, b), a);
#else
  if constexpr (std::is_same_v<V, Vec<float>>) {
    return V(kLargest ? vmaxq_f32(a.raw, b.raw) : vminq_f32(a.raw, b.raw));
  } else {
    return V(kLargest ? vmaxq_f64(a.raw, b.raw) : vminq_f64(a.raw, b.raw));
  }
#endif
}

// For the vector at `index` of several side by side. The address may lie anywhere.
template <class Lane, class In>
HWY_INLINE void Prefetch(const In* data, int64_t ahead, int index) {
  constexpr int64_t kLoaded = kLanes<Lane> * sizeof(In);
  if (!Prefetches(kVectorBytes) || ahead == 0 || index * kLoaded % kMaxVectorBytes != 0) return;
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) + ahead * sizeof(In);
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_VECTORS_INL_H_
