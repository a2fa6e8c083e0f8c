// Sources: how a loop gets a reducer's states from memory, and how it puts them back.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_SOURCES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_SOURCES_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_SOURCES_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_SOURCES_INL_H_
#endif

#include "kernels/cpu/simd/reducers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

// A loop that is always unrolled, so that the vectors it indexes stay in registers.
#ifndef POOLSERVE_UNROLLED
// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is a name.
#define POOLSERVE_UNROLLED(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); ++i)
#endif

template <class R>
HWY_INLINE typename R::State Select(Mask<typename R::Lane> mask, typename R::State yes,
                                    typename R::State no) {
  POOLSERVE_UNROLLED (f, R::kFields) no.field[f] = hn::IfThenElse(mask, yes.field[f], no.field[f]);
  return no;
}

template <class R>
HWY_INLINE typename R::State AddRank(typename R::State state, Vec<typename R::Lane> rank) {
  if constexpr (R::kRanked) state.field[1] = hn::Add(state.field[1], rank);
  return state;
}

// Where a loop's outputs go. A store may spill over later outputs, but never past `end`.
template <class R>
struct Sink {
  using Lane = typename R::Lane;

  HWY_INLINE Sink(const Sweep& sweep, const Operands& operands)
      : Sink(reinterpret_cast<Lane*>(operands.dst), sweep.outputs, operands.dst_plane,
             sweep.divides) {}
  HWY_INLINE Sink(Lane* first, int64_t outputs, int64_t plane_size, bool divides_outputs = false)
      : next(first), end(first + outputs), plane(plane_size), divides(divides_outputs) {}

  HWY_INLINE void Store(const R& reducer, typename R::State state, Vec<Lane> divisor,
                        int64_t offset = 0) const {
    if constexpr (R::kDivides) {
      if (divides) state.field[0] = hn::Div(state.field[0], divisor);
    }
    state = reducer.Encode(state);
    POOLSERVE_UNROLLED (f, R::kFields)
      StoreBefore(state.field[f], next + offset + f * plane, end + f * plane);
  }

  Lane* next;
  Lane* end;
  int64_t plane;
  bool divides;
};

// Every source has Start and Absorb, which take what the tap adds: its rank or its weight.
template <class R>
struct States {
  using Reducer = R;
  using Lane = typename R::Lane;
  using State = typename R::State;
  using In = Lane;
  static constexpr Load kLoad = Load::kStates;

  HWY_INLINE States(const FoldParams& params, int64_t plane_size)
      : reducer(params), plane(plane_size) {}

  HWY_INLINE State Start(const In* data, Vec<Lane> tap) const {
    State state;
    POOLSERVE_UNROLLED (f, R::kFields) state.field[f] = hn::LoadU(Tag<Lane>(), data + f * plane);
    return AddRank<R>(reducer.Decode(state), tap);
  }
  HWY_INLINE State Absorb(State state, const In* data, Vec<Lane> tap) const {
    return reducer.Combine(state, Start(data, tap));
  }

  R reducer;
  int64_t plane;
};

// The number that a power raises: see FoldParams.
template <class T>
struct PowerBase {
  HWY_INLINE explicit PowerBase(const FoldParams& params)
      : sign(params.clamps ? Splat<T>(0) : hn::SignBit(Tag<T>())),
        floor(Splat<T>(params.floor)),
        stays_zero(Splat<T>(params.clamps ? Limits<T>::quiet_NaN() : 0)) {}

  HWY_INLINE Vec<T> operator()(Vec<T> x) const {
    return hn::IfThenZeroElse(hn::Eq(x, stays_zero), AtLeast(floor, hn::AndNot(sign, x)));
  }

  Vec<T> sign;
  Vec<T> floor;
  Vec<T> stays_zero;
};

// Maps turn input elements into what a reducer folds.
template <class Lane, class In, Load kKind>
struct Map {
  static constexpr Load kLoad = kKind;

  HWY_INLINE explicit Map(const FoldParams& /*params*/) {}

  HWY_INLINE Vec<Lane> operator()(const In* data, Vec<Lane> tap) const {
    if constexpr (kKind == Load::kWeighted) return hn::Mul(LoadWidened<Lane>(data), tap);
    return LoadWidened<Lane>(data);
  }
};

template <class Lane, class In, Load kKind>
struct PowerMap {
  static constexpr Load kLoad = kKind;

  HWY_INLINE explicit PowerMap(const FoldParams& params) : base(params) {}

  HWY_INLINE Vec<Lane> operator()(const In* data, Vec<Lane> /*tap*/) const {
    const Vec<Lane> x = base(LoadWidened<Lane>(data));
    if constexpr (kKind == Load::kMagnitudes) return x;
    return kKind == Load::kSquares ? hn::Mul(x, x) : hn::Mul(hn::Mul(x, x), x);
  }

  PowerBase<Lane> base;
};

// Integers that order as argmax or argmin wants: both zeros equal, and all NaNs equal and on top.
template <class Lane, class In>
struct KeyMap {
  static constexpr Load kLoad = Load::kValues;
  static constexpr bool kIsFloat = IsFloat(DTypeOf<In>());
  using Value = std::conditional_t<kIsFloat, hwy::MakeFloat<Lane>, Lane>;

  HWY_INLINE explicit KeyMap(const FoldParams& params)
      : flip(Splat<Value>(params.smallest ? -1 : (kIsFloat ? 1 : 0))) {}

  HWY_INLINE Vec<Lane> operator()(const In* data, Vec<Lane> /*tap*/) const {
    const Vec<Value> x = LoadWidened<Value>(data);
    if constexpr (kIsFloat) {
      const Vec<Lane> bits = As<Lane>(hn::MulAdd(x, flip, Splat<Value>(0)));
      const Vec<Lane> top = Splat<Lane>(Limits<Lane>::max());
      return hn::IfThenElse(hn::RebindMask(Tag<Lane>(), hn::Eq(x, x)),
                            hn::Xor(bits, hn::And(hn::BroadcastSignBit(bits), top)), top);
    } else {
      return hn::Xor(x, flip);
    }
  }

  Vec<Value> flip;
};

template <class R, class Input, class M = Map<typename R::Lane, Input, Load::kValues>>
struct Elements {
  using Reducer = R;
  using Lane = typename R::Lane;
  using State = typename R::State;
  using In = Input;
  static constexpr Load kLoad = M::kLoad;

  HWY_INLINE Elements(const FoldParams& params, int64_t /*plane*/) : reducer(params), map(params) {}

  HWY_INLINE State Start(const In* data, Vec<Lane> tap) const {
    if constexpr (R::kFields == 1) {
      return {map(data, tap)};
    } else {
      return AddRank<R>(reducer.Start(map(data, tap)), tap);
    }
  }
  HWY_INLINE State Absorb(State state, const In* data, Vec<Lane> tap) const {
    if constexpr (requires { &R::Absorb; }) {
      return reducer.Absorb(state, map(data, tap), tap);
    } else {
      return reducer.Combine(state, Start(data, tap));
    }
  }

  R reducer;
  M map;
};

template <class Source>
HWY_INLINE Vec<typename Source::Lane> TapValue(const Tap& tap) {
  if constexpr (Source::kLoad == Load::kWeighted) return Splat<typename Source::Lane>(tap.weight);
  return Splat<typename Source::Lane>(Source::Reducer::kRanked ? tap.rank : 0);
}

template <class Lane, int kVectors, bool kAlways, class In>
HWY_INLINE void PrefetchTap(const In* data, const Tap& tap) {
  const int64_t ahead = kAlways ? kPrefetchBytes / sizeof(In) : tap.ahead;
  if (ahead == 0) return;
  POOLSERVE_UNROLLED (i, kVectors) Prefetch<Lane>(data + tap.offset, ahead, i);
}

// Folds `count` >= 1 taps for each of kVectors neighbouring vectors. If kCount is not 0, it is the
// count, and taps before kFirstNew do not prefetch.
template <bool kAlwaysPrefetches, int kCount = 0, int kFirstNew = 0, class Source, int kVectors>
HWY_INLINE void FoldTaps(const Source& source, const typename Source::In* data, const Tap* taps,
                         int64_t count, typename Source::State (&states)[kVectors]) {
  using Lane = typename Source::Lane;
  if constexpr (kFirstNew == 0) PrefetchTap<Lane, kVectors, kAlwaysPrefetches>(data, taps[0]);
  POOLSERVE_UNROLLED (i, kVectors) {
    states[i] = source.Start(data + taps[0].offset + i * kLanes<Lane>, TapValue<Source>(taps[0]));
  }
  const auto absorb = [&](int64_t t) HWY_ATTR __attribute__((always_inline)) {
    if (t >= kFirstNew) PrefetchTap<Lane, kVectors, kAlwaysPrefetches>(data, taps[t]);
    const auto* const row = data + taps[t].offset;
    const auto tap = TapValue<Source>(taps[t]);
    POOLSERVE_UNROLLED (i, kVectors) {
      states[i] = source.Absorb(states[i], row + i * kLanes<Lane>, tap);
    }
  };
  if constexpr (kCount > 0) {
    POOLSERVE_UNROLLED (t, kCount - 1) absorb(t + 1);
  } else {
    for (int64_t t = 1; t < count; ++t) absorb(t);
  }
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_SOURCES_INL_H_
