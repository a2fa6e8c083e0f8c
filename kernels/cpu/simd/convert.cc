// Conversion between any two dtypes. Pairs with a 4- or 8-byte side have a loop of their own, and
// the others go through one of those.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/convert.cc"
#include "hwy/foreach_target.h"
// Those below are compiled once for each target.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "kernels/cpu/simd/install.h"
#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

namespace {

template <class To, class From>
HWY_INLINE To Cast(From value) {
  if constexpr (std::is_same_v<From, Bool>) {
    return Cast<To>(int32_t{value != Bool{0}});
  } else if constexpr (std::is_same_v<To, Bool>) {
    return static_cast<Bool>((value < 0) | (value > 0));
  } else if constexpr (std::is_same_v<From, Bfloat16>) {
    return std::bit_cast<float>(static_cast<uint32_t>(value) << 16);
  } else if constexpr (std::is_same_v<To, Bfloat16>) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
    return static_cast<Bfloat16>((std::isnan(value) ? bits | 0x400000 : rounded) >> 16);
  } else if constexpr (std::is_floating_point_v<To>) {
    return static_cast<To>(value);
  } else if constexpr (std::is_floating_point_v<From>) {
    // The largest integer may round up as a float, so compare before casting.
    constexpr auto kTop = static_cast<From>(Limits<To>::max());
    constexpr auto kBottom = static_cast<From>(Limits<To>::min());
    const From above_bottom = value > kBottom ? value : (std::isnan(value) ? 0 : kBottom);
    return above_bottom < kTop ? static_cast<To>(above_bottom) : Limits<To>::max();
  } else if constexpr (sizeof(To) > sizeof(From)) {
    return value;
  } else {
    const From above_bottom = value > Limits<To>::min() ? value : Limits<To>::min();
    return static_cast<To>(above_bottom < Limits<To>::max() ? above_bottom : Limits<To>::max());
  }
}

template <class T>
HWY_INLINE Vec<T> Rounded(Vec<T> x, Rounding rounding) {
  if (rounding == Rounding::kNearestEven) return hn::Round(x);
  if (rounding == Rounding::kTowardZero) return hn::Trunc(x);
  const Vec<T> almost_half = Splat<T>(T{0.5} - Limits<T>::epsilon() / 4);
  return hn::Trunc(hn::Add(x, hn::CopySign(almost_half, x)));
}

// The pairs that the compiler would not vectorise well, or that round.
template <class From, class To>
constexpr bool kCastsVectors = std::is_same_v<From, Float16> || std::is_same_v<To, Float16> ||
                               (std::is_floating_point_v<From> && std::is_integral_v<To>);

template <class From>
using CastLane = std::conditional_t<std::is_same_v<From, double>, double, float>;

template <class From, class To>
HWY_INLINE void CastVector(const From* from, To* to, Rounding rounding) {
  using Lane = CastLane<From>;
  const Vec<Lane> x = LoadWidened<Lane>(from);
  if constexpr (std::is_same_v<To, float>) {
    hn::StoreU(x, Tag<Lane>(), to);
  } else if constexpr (std::is_same_v<To, Float16>) {
    StoreFloat16(x, to);
  } else if constexpr (sizeof(To) < sizeof(Lane)) {
    const Vec<Lane> whole = Rounded<Lane>(hn::IfThenElseZero(hn::Eq(x, x), x), rounding);
    const Vec<Lane> within =
        hn::Clamp(whole, Splat<Lane>(Limits<To>::min()), Splat<Lane>(Limits<To>::max()));
    const hn::Rebind<int32_t, Tag<Lane>> int_tag;
    const hn::Rebind<To, Tag<Lane>> to_tag;
    if constexpr (sizeof(To) == 4) {
      hn::StoreU(hn::DemoteTo(to_tag, within), to_tag, to);
    } else if constexpr (sizeof(Lane) == 8) {
      hn::StoreU(hn::DemoteTo(to_tag, hn::DemoteTo(int_tag, within)), to_tag, to);
    } else {
      hn::StoreU(hn::DemoteTo(to_tag, hn::ConvertTo(int_tag, within)), to_tag, to);
    }
  } else {
    HWY_ALIGN Lane whole[kLanes<Lane>];
    hn::Store(Rounded<Lane>(x, rounding), Tag<Lane>(), whole);
    for (int64_t i = 0; i < kLanes<Lane>; ++i) Put<To>(to, i, Cast<To>(whole[i]));
  }
}

template <class From, class To>
void CastRow(const std::byte* HWY_RESTRICT src, std::byte* HWY_RESTRICT dst, int64_t count,
             [[maybe_unused]] Rounding rounding) {
  if constexpr (kCastsVectors<From, To>) {
    constexpr int64_t kStep = kLanes<CastLane<From>>;
    int64_t i = 0;
    for (; i + kStep <= count; i += kStep) {
      CastVector(reinterpret_cast<const From*>(src) + i, reinterpret_cast<To*>(dst) + i, rounding);
    }
    if (i == count) return;
    From from[kStep] = {};
    To to[kStep];
    std::memcpy(from, src + i * sizeof(From), (count - i) * sizeof(From));
    CastVector(from, to, rounding);
    std::memcpy(dst + i * sizeof(To), to, (count - i) * sizeof(To));
  } else {
    for (int64_t i = 0; i < count; ++i) Put<To>(dst, i, Cast<To>(Get<From>(src, i)));
  }
}

constexpr bool IsHalf(DType dtype) { return IsFloat(dtype) && SizeOf(dtype) == 2; }

using CastFn = void (*)(const std::byte*, std::byte*, int64_t, Rounding);

template <size_t kPair>
constexpr CastFn CastFor() {
  using From = ElementType<kPair / kDTypes.size()>;
  using To = ElementType<kPair % kDTypes.size()>;
  constexpr DType kFrom = DTypeOf<From>();
  constexpr DType kTo = DTypeOf<To>();
  constexpr bool kHasLoop = IsHalf(kFrom) || IsHalf(kTo)
                                ? kFrom == DType::kFloat32 || kTo == DType::kFloat32
                                : SizeOf(kFrom) >= 4 || SizeOf(kTo) >= 4;
  if constexpr (kHasLoop && kFrom != kTo) return CastRow<From, To>;
  return nullptr;
}

template <size_t... kPairs>
constexpr auto MakeCasts(std::index_sequence<kPairs...> /*pairs*/) {
  return std::array<CastFn, sizeof...(kPairs)>{CastFor<kPairs>()...};
}

constexpr auto kCasts = MakeCasts(std::make_index_sequence<kDTypes.size() * kDTypes.size()>());

// Rounds to odd, so that rounding again to a half type gives what rounding once would.
void NarrowForHalves(const std::byte* HWY_RESTRICT src, std::byte* HWY_RESTRICT dst,
                     int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const auto value = Get<double>(src, i);
    const auto nearest = static_cast<float>(value);
    const uint32_t truncated = std::bit_cast<uint32_t>(nearest) -
                               (std::fabs(static_cast<double>(nearest)) > std::fabs(value) ? 1 : 0);
    Put<uint32_t>(dst, i, truncated | (nearest != value ? 1 : 0));
  }
}

void Convert(DType from, const std::byte* src, DType to, std::byte* dst, int64_t count,
             Rounding rounding) {
  if (from == to && from != DType::kBool) {
    std::memcpy(dst, src, count * SizeOf(to));
    return;
  }
  const CastFn cast = kCasts[static_cast<size_t>(from) * kDTypes.size() + static_cast<size_t>(to)];
  if (cast != nullptr) return cast(src, dst, count, rounding);

  DType via = DType::kInt32;
  if (IsHalf(to))
    via = from == DType::kFloat64 || SizeOf(from) < 4 ? DType::kFloat32 : DType::kFloat64;

  if (IsHalf(from)) via = DType::kFloat32;
  constexpr int64_t kPiece = 1024;
  HWY_ALIGN std::byte buffer[kPiece * sizeof(double)];
  for (int64_t i = 0; i < count; i += kPiece) {
    const int64_t piece = std::min(kPiece, count - i);
    if (from == DType::kFloat64 && IsHalf(to)) {
      NarrowForHalves(src + i * SizeOf(from), buffer, piece);
    } else {
      Convert(from, src + i * SizeOf(from), via, buffer, piece, rounding);
    }

    Convert(via, buffer, to, dst + i * SizeOf(to), piece, rounding);
  }
}

}  // namespace

void InstallConvert(SimdTarget& target) { target.convert = Convert; }

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace poolserve::cpu {
POOLSERVE_DEFINE_INSTALLER(InstallConvert)
}  // namespace poolserve::cpu
#endif
