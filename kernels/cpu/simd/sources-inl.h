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
#define POOLSERVE_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))
#endif

template <int kValue>
using Count = std::integral_constant<int, kValue>;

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

  HWY_INLINE typename R::State Divided(typename R::State state, Vec<Lane> divisor) const {
    if constexpr (R::kDivides) {
      if (divides) state.field[0] = hn::Div(state.field[0], divisor);
    }
    return state;
  }

  template <bool kMayPassEnd = true>
  HWY_INLINE void Store(const R& reducer, typename R::State state, int64_t offset = 0) const {
    state = reducer.Encode(state);
    POOLSERVE_UNROLLED (f, R::kFields) {
      if constexpr (kMayPassEnd) {
        StoreBefore(state.field[f], next + offset + f * plane, end + f * plane);
      } else {
        hn::StoreU(state.field[f], Tag<Lane>(), next + offset + f * plane);
      }
    }
  }

  HWY_INLINE void StoreIdentities(const R& reducer, int64_t count, int64_t offset = 0) const {
    for (int64_t x = 0; x < count; x += kLanes<Lane>)
      Store(reducer, reducer.Identity(), offset + x);
  }

  Lane* next;
  Lane* end;
  int64_t plane;
  bool divides;
};

template <class R>
HWY_INLINE typename R::State LoadState(const R& reducer, const typename R::Lane* data,
                                       int64_t plane) {
  typename R::State state;
  POOLSERVE_UNROLLED (f, R::kFields) {
    state.field[f] = hn::LoadU(Tag<typename R::Lane>(), data + f * plane);
  }
  return reducer.Decode(state);
}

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
    return AddRank<R>(LoadState(reducer, data, plane), tap);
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
// One whose term is a product gives its two Factors instead, so that a sum can fuse them.
template <class Lane, class In>
struct ValueMap {
  static constexpr Load kLoad = Load::kValues;

  HWY_INLINE explicit ValueMap(const FoldParams& /*params*/) {}
  HWY_INLINE Vec<Lane> operator()(const In* data) const { return LoadWidened<Lane>(data); }
};

template <class Lane, class In>
struct WeightMap {
  static constexpr Load kLoad = Load::kWeighted;

  HWY_INLINE explicit WeightMap(const FoldParams& /*params*/) {}
  HWY_INLINE Fields<Lane, 2> Factors(const In* data, Vec<Lane> weight) const {
    return {LoadWidened<Lane>(data), weight};
  }
};

template <class Lane, class In, Load kKind>
struct PowerMap {
  static constexpr Load kLoad = kKind;

  HWY_INLINE explicit PowerMap(const FoldParams& params) : base(params) {}

  HWY_INLINE Fields<Lane, 2> Factors(const In* data, Vec<Lane> /*tap*/) const {
    const Vec<Lane> x = base(LoadWidened<Lane>(data));
    if constexpr (kKind == Load::kMagnitudes) return {x, Splat<Lane>(1)};
    return {x, kKind == Load::kSquares ? x : hn::Mul(x, x)};
  }

  PowerBase<Lane> base;
};

// Below AVX-512 no instruction converts int64, but its upper 52 bits can serve as a mantissa.
struct EstimateMap {
  static constexpr Load kLoad = Load::kEstimates;

  HWY_INLINE explicit EstimateMap(const FoldParams& /*params*/) {}
  HWY_INLINE Fields<double, 2> Factors(const int64_t* data, Vec<double> /*tap*/) const {
    const Vec<double> offset = Splat<double>(0x1.8p52);
    const Vec<uint64_t> upper = hn::ShiftRight<12>(As<uint64_t>(LoadWidened<int64_t>(data)));
    return {hn::Sub(hn::Xor(As<double>(upper), offset), offset), Splat<double>(4096)};
  }
};

// Integers that order as argmax or argmin wants: both zeros equal, and all NaNs equal and on top.
template <class Lane, class In>
struct KeyMap {
  static constexpr Load kLoad = Load::kValues;
  static constexpr bool kIsFloat = IsFloat(DTypeOf<In>());
  using Value = std::conditional_t<kIsFloat, hwy::MakeFloat<Lane>, Lane>;

  HWY_INLINE explicit KeyMap(const FoldParams& params)
      : flip(Splat<Value>(params.smallest ? -1 : (kIsFloat ? 1 : 0))) {}

  HWY_INLINE Vec<Lane> operator()(const In* data) const {
    const Vec<Value> x = LoadWidened<Value>(data);
    if constexpr (kIsFloat) {
      const Vec<Lane> bits = As<Lane>(hn::MulAdd(x, flip, Splat<Value>(0)));
      return hn::IfThenElse(hn::RebindMask(Tag<Lane>(), hn::Eq(x, x)), OrderedBits<Lane>(bits),
                            Splat<Lane>(Limits<Lane>::max()));
    } else {
      return hn::Xor(x, flip);
    }
  }

  Vec<Value> flip;
};

// The keys of HastyArgument.
struct HastyKeyMap {
  static constexpr Load kLoad = Load::kValues;

  HWY_INLINE explicit HastyKeyMap(const FoldParams& params)
      : sign(Splat<float>(params.smallest ? -0.0 : 0.0)) {}
  HWY_INLINE Vec<int32_t> operator()(const float* data) const {
    return As<int32_t>(hn::Xor(LoadWidened<float>(data), sign));
  }

  Vec<float> sign;
};

template <class R, class Input, class M = ValueMap<typename R::Lane, Input>>
struct Elements {
  using Reducer = R;
  using Lane = typename R::Lane;
  using State = typename R::State;
  using In = Input;
  static constexpr Load kLoad = M::kLoad;

  HWY_INLINE Elements(const FoldParams& params, int64_t /*plane*/) : reducer(params), map(params) {}

  HWY_INLINE State Start(const In* data, Vec<Lane> tap) const {
    if constexpr (requires { &M::Factors; }) {
      const Fields<Lane, 2> factors = map.Factors(data, tap);
      return {hn::Mul(factors.field[0], factors.field[1])};
    } else if constexpr (R::kFields == 1) {
      return {map(data)};
    } else {
      return AddRank<R>(reducer.Start(map(data)), tap);
    }
  }
  HWY_INLINE State Absorb(State state, const In* data, Vec<Lane> tap) const {
    if constexpr (requires { &M::Factors; }) {
      const Fields<Lane, 2> factors = map.Factors(data, tap);
      return {hn::MulAdd(factors.field[0], factors.field[1], state.field[0])};
    } else if constexpr (requires { &R::Absorb; }) {
      return reducer.Absorb(state, map(data), tap);
    } else {
      return reducer.Combine(state, Start(data, tap));
    }
  }

  R reducer;
  M map;
};

// Folds `count` >= 1 taps, one after another, into each of several states. address(t, i) says where
// tap t of state i lies, and value(t) what the tap adds. If kCount is not 0, it is the count.
template <int kCount = 0, class Source, int kVectors, class Address, class Value>
HWY_INLINE void FoldChains(const Source& source, int64_t count, Address address, Value value,
                           typename Source::State (&states)[kVectors]) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  POOLSERVE_UNROLLED (i, kVectors) states[i] = source.Start(address(0, i), value(0));
  if constexpr (R::kName == Reducer::kLogSumExp && Source::kLoad == Load::kValues) {
    // Finding the largest first halves the work, and the second reading is from L1.
    for (int64_t t = 1; t < count; ++t) {
      POOLSERVE_UNROLLED (i, kVectors) {
        states[i].field[0] = hn::Max(states[i].field[0], source.map(address(t, i)));
      }
    }
    const auto add_terms = [&]() POOLSERVE_INLINE_LAMBDA {
      const Vec<Lane> top = Splat<Lane>(Limits<Lane>::max());
      Vec<Lane> largest[kVectors];
      POOLSERVE_UNROLLED (i, kVectors) {
        largest[i] = hn::Clamp(states[i].field[0], hn::Neg(top), top);
        states[i].field[1] = Splat<Lane>(0);
      }
      for (int64_t t = 0; t < count; ++t) {
        POOLSERVE_UNROLLED (i, kVectors) {
          states[i].field[1] =
              R::AddTerm(states[i].field[1], source.map(address(t, i)), largest[i]);
        }
      }
    };
    add_terms();
  } else {
    const auto absorb = [&](int64_t t) POOLSERVE_INLINE_LAMBDA {
      const Vec<Lane> tap = value(t);
      POOLSERVE_UNROLLED (i, kVectors) states[i] = source.Absorb(states[i], address(t, i), tap);
    };
    if constexpr (kCount > 0) {
      POOLSERVE_UNROLLED (t, kCount - 1) absorb(t + 1);
    } else {
      for (int64_t t = 1; t < count; ++t) absorb(t);
    }
    if constexpr (R::kName == Reducer::kMoments && Source::kLoad == Load::kValues) {
      // The same value that absorbing gives, so that the compiler can drop those additions.
      POOLSERVE_UNROLLED (i, kVectors) states[i].field[R::kWeight] = Splat<Lane>(count);
    }
  }
}

// Every `step`-th of a list of taps.
struct TapList {
  const Tap* first;
  int64_t count;
  int64_t step = 1;

  HWY_INLINE const Tap& operator[](int64_t t) const { return first[t * step]; }
};

// Folds the taps of the vectors that start at origin(i).
template <int kCount = 0, class Source, int kVectors, class Origin>
HWY_INLINE void FoldTaps(const Source& source, TapList taps, Origin origin,
                         typename Source::State (&states)[kVectors]) {
  using Lane = typename Source::Lane;
  const auto address = [&](int64_t t, int i) POOLSERVE_INLINE_LAMBDA {
    const typename Source::In* const data = origin(i) + taps[t].offset;
    Prefetch<Lane>(data, taps[t].ahead, i);
    return data;
  };
  const auto value = [&](int64_t t) POOLSERVE_INLINE_LAMBDA {
    if constexpr (Source::kLoad == Load::kWeighted) return Splat<Lane>(taps[t].weight);
    return Splat<Lane>(Source::Reducer::kRanked ? taps[t].rank : 0);
  };
  FoldChains<kCount>(source, taps.count, address, value, states);
}

// The same for neighbouring vectors.
template <int kCount = 0, class Source, int kVectors>
HWY_INLINE void FoldTapsAt(const Source& source, TapList taps, const typename Source::In* data,
                           typename Source::State (&states)[kVectors]) {
  const auto origin = [&](int i) POOLSERVE_INLINE_LAMBDA {
    return data + i * kLanes<typename Source::Lane>;
  };
  FoldTaps<kCount>(source, taps, origin, states);
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_SOURCES_INL_H_
