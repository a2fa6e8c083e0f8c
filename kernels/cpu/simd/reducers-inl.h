// Reducers: a state of one or more vectors, its identity, and how two states combine. Combining is
// associative apart from rounding, so every loop and every order of passes can use any of them.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_REDUCERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_REDUCERS_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_REDUCERS_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_REDUCERS_INL_H_
#endif

#include "kernels/cpu/loops.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

template <class T, int kCount>
struct Fields {
  Vec<T> field[kCount];
};

// A reducer may also have Start(element), for a state that is more than the element, and
// Absorb(state, element), if that is cheaper than Combine. Absorb sees the elements of a lane in
// order, after a Start, and about kLongestChain of them at most.
template <Reducer kReducer, class T, int kCount>
struct ReducerBase {
  using Lane = T;
  using State = Fields<T, kCount>;
  static constexpr Reducer kName = kReducer;
  static constexpr int kFields = kCount;
  static constexpr bool kIdempotent = false;
  static constexpr bool kRanked = false;
  static constexpr bool kDivides = false;
  static constexpr int64_t kLongestChain = 32;

  explicit ReducerBase(const FoldParams& /*params*/) {}

  // Between a state's form in memory and in registers.
  HWY_INLINE State Decode(State state) const { return state; }
  HWY_INLINE State Encode(State state) const { return state; }
};

// Turns the bits of floats into integers that order alike, and back.
template <class T>
HWY_INLINE Vec<T> OrderedBits(Vec<T> bits) {
  return hn::Xor(bits, hn::And(hn::BroadcastSignBit(bits), Splat<T>(Limits<T>::max())));
}

// Max or min of any integers of this size, or of 16-bit floats, as the signed maximum of keys. The
// keys of floats wrap so that NaNs of both signs are on top.
template <class T, Reducer kReducer = Reducer::kExtreme>
struct Extreme : ReducerBase<kReducer, T, 1> {
  using State = Fields<T, 1>;
  static constexpr bool kIdempotent = true;

  explicit Extreme(const FoldParams& params)
      : Extreme::ReducerBase(params), flip(Splat<T>(params.flip)), bias(Splat<T>(params.bias)) {}

  HWY_INLINE State Decode(State state) const {
    if constexpr (kReducer == Reducer::kExtreme) return {hn::Xor(state.field[0], flip)};
    return {hn::Sub(hn::Xor(OrderedBits<T>(state.field[0]), flip), bias)};
  }
  HWY_INLINE State Encode(State state) const {
    if constexpr (kReducer == Reducer::kExtreme) return {hn::Xor(state.field[0], flip)};
    return {OrderedBits<T>(hn::Xor(hn::Add(state.field[0], bias), flip))};
  }

  HWY_INLINE State Identity() const { return {Splat<T>(Limits<T>::min())}; }
  HWY_INLINE State Combine(State a, State b) const { return {hn::Max(a.field[0], b.field[0])}; }

  Vec<T> flip;
  Vec<T> bias;
};

template <Reducer kReducer, class T, bool kHasty = false>
struct FloatExtreme : ReducerBase<kReducer, T, 1> {
  using FloatExtreme::ReducerBase::ReducerBase;
  using State = Fields<T, 1>;
  static constexpr bool kIdempotent = true;
  static constexpr bool kLargest = kReducer == Reducer::kFloatMax;

  HWY_INLINE State Identity() const {
    return {Splat<T>(kLargest ? -Limits<T>::infinity() : Limits<T>::infinity())};
  }
  HWY_INLINE State Combine(State a, State b) const {
    if constexpr (kHasty) return {HastyExtreme<kLargest>(a.field[0], b.field[0])};
    return {ExtremeOrNan<kLargest>(a.field[0], b.field[0])};
  }
};

// Integers wrap.
template <class T>
struct Sum : ReducerBase<Reducer::kSum, T, 1> {
  using Sum::ReducerBase::ReducerBase;
  using State = Fields<T, 1>;
  static constexpr bool kDivides = std::is_floating_point_v<T>;

  HWY_INLINE State Encode(State state) const { return {WithOneNan<T>(state.field[0])}; }
  // Only minus zero leaves the bits of every value alone.
  HWY_INLINE State Identity() const { return {Splat<T>(-0.0)}; }
  HWY_INLINE State Combine(State a, State b) const { return {hn::Add(a.field[0], b.field[0])}; }
};

// Integers wrap.
template <class T>
struct Product : ReducerBase<Reducer::kProduct, T, 1> {
  using Product::ReducerBase::ReducerBase;
  using State = Fields<T, 1>;

  HWY_INLINE State Encode(State state) const { return {WithOneNan<T>(state.field[0])}; }
  HWY_INLINE State Identity() const { return {Splat<T>(1)}; }
  HWY_INLINE State Combine(State a, State b) const { return {hn::Mul(a.field[0], b.field[0])}; }
};

// A rank is an element's position, negated when the first should win. The identity's rank loses to
// every real one, even after the passes have added theirs.
template <Reducer kReducer, class T>
struct RankedBase : ReducerBase<kReducer, T, 2> {
  using RankedBase::ReducerBase::ReducerBase;
  using State = Fields<T, 2>;
  static constexpr bool kRanked = true;

  HWY_INLINE State Identity() const {
    return {Splat<T>(Limits<T>::min()), Splat<T>(Limits<T>::min() / 2)};
  }
  HWY_INLINE State Start(Vec<T> element) const { return {element, Splat<T>(0)}; }
};

template <class T>
struct Argument : RankedBase<Reducer::kArgument, T> {
  using State = Fields<T, 2>;

  explicit Argument(const FoldParams& params) : Argument::RankedBase(params), last(params.last) {}

  HWY_INLINE State Absorb(State a, Vec<T> key, Vec<T> rank) const {
    return {hn::Max(a.field[0], key),
            last ? hn::IfThenElse(hn::Gt(a.field[0], key), a.field[1], rank)
                 : hn::IfThenElse(hn::Gt(key, a.field[0]), rank, a.field[1])};
  }
  HWY_INLINE State Combine(State a, State b) const {
    const Vec<T> unless_equal =
        hn::IfThenElse(hn::Gt(b.field[0], a.field[0]), b.field[1], a.field[1]);
    return {hn::Max(a.field[0], b.field[0]),
            hn::IfThenElse(hn::Eq(a.field[0], b.field[0]), hn::Max(a.field[1], b.field[1]),
                           unless_equal)};
  }

  bool last;
};

// Argument for the first of equal float32 values, unless any is NaN: see hasty-inl.h. In registers,
// its keys are the floats themselves.
struct HastyArgument : RankedBase<Reducer::kArgument, int32_t> {
  using RankedBase::RankedBase;

  static HWY_INLINE Vec<float> Value(State state) { return As<float>(state.field[0]); }
  static HWY_INLINE Mask<int32_t> Exceeds(Vec<float> a, Vec<float> b) {
    return hn::RebindMask(Tag<int32_t>(), hn::Gt(a, b));
  }

  HWY_INLINE State Decode(State state) const {
    return {OrderedBits<int32_t>(state.field[0]), state.field[1]};
  }
  HWY_INLINE State Encode(State state) const {
    // A lone element has met no max yet that would notice its NaN.
    const Vec<float> value = HastyExtreme<true>(Value(state), Value(Identity()));
    return {OrderedBits<int32_t>(As<int32_t>(hn::Add(value, Splat<float>(0)))), state.field[1]};
  }

  HWY_INLINE State Identity() const {
    return {As<int32_t>(Splat<float>(-Limits<float>::infinity())), RankedBase::Identity().field[1]};
  }
  HWY_INLINE State Absorb(State a, Vec<int32_t> bits, Vec<int32_t> rank) const {
    return {As<int32_t>(HastyExtreme<true>(Value(a), As<float>(bits))),
            hn::IfThenElse(Exceeds(As<float>(bits), Value(a)), rank, a.field[1])};
  }
  HWY_INLINE State Combine(State a, State b) const {
    const Vec<int32_t> unless_less =
        hn::IfThenElse(Exceeds(Value(a), Value(b)), a.field[1], hn::Max(a.field[1], b.field[1]));
    return Absorb({a.field[0], unless_less}, b.field[0], b.field[1]);
  }
};

template <class T>
struct BestRank : RankedBase<Reducer::kBestRank, T> {
  using BestRank::RankedBase::RankedBase;
  using State = Fields<T, 2>;

  HWY_INLINE State Combine(State a, State b) const {
    return {hn::IfThenElse(hn::Gt(b.field[1], a.field[1]), b.field[0], a.field[0]),
            hn::Max(a.field[1], b.field[1])};
  }
};

// Sums of differences from a pivot that stays near the mean, so that a large mean cancels nothing.
// Any pivot gives the same variance in exact arithmetic, whatever the signs of the weights.
template <class T>
struct Moments : ReducerBase<Reducer::kMoments, T, 4> {
  using Moments::ReducerBase::ReducerBase;
  using State = Fields<T, 4>;
  enum Field { kPivot, kWeight, kSum, kSquares };
  // The pivot of a chain is its first element. If that is an outlier, the error grows as the square
  // of the chain's length.
  static constexpr int64_t kLongestChain = 16;

  HWY_INLINE State Identity() const { return {Splat<T>(0), Splat<T>(0), Splat<T>(0), Splat<T>(0)}; }
  HWY_INLINE State Start(Vec<T> x) const { return {x, Splat<T>(1), Splat<T>(0), Splat<T>(0)}; }

  HWY_INLINE State Absorb(State a, Vec<T> x, Vec<T> /*rank*/) const {
    const Vec<T> difference = hn::Sub(x, a.field[kPivot]);
    return {a.field[kPivot], hn::Add(a.field[kWeight], Splat<T>(1)),
            hn::Add(a.field[kSum], difference),
            hn::MulAdd(difference, difference, a.field[kSquares])};
  }

  HWY_INLINE State Combine(State a, State b) const {
    // From the heavier side, so that a side with no weight leaves the pivot exactly as it is.
    const Vec<T> weight_a = hn::Abs(a.field[kWeight]);
    const Vec<T> weight_b = hn::Abs(b.field[kWeight]);
    const Mask<T> b_is_heavier = hn::Gt(weight_b, weight_a);
    const Vec<T> heavy = hn::IfThenElse(b_is_heavier, b.field[kPivot], a.field[kPivot]);
    const Vec<T> light = hn::IfThenElse(b_is_heavier, a.field[kPivot], b.field[kPivot]);
    const Vec<T> share = hn::Div(hn::Min(weight_a, weight_b),
                                 hn::Max(hn::Add(weight_a, weight_b), Splat<T>(Limits<T>::min())));
    const Vec<T> pivot = hn::MulAdd(hn::Sub(light, heavy), share, heavy);
    a = Moved(a, pivot);
    b = Moved(b, pivot);
    return {pivot, hn::Add(a.field[kWeight], b.field[kWeight]),
            hn::Add(a.field[kSum], b.field[kSum]), hn::Add(a.field[kSquares], b.field[kSquares])};
  }

  static HWY_INLINE State Moved(State a, Vec<T> pivot) {
    const Vec<T> shift = hn::Sub(a.field[kPivot], pivot);
    const Vec<T> sum = hn::MulAdd(a.field[kWeight], shift, a.field[kSum]);
    return {pivot, a.field[kWeight], sum,
            hn::MulAdd(shift, hn::Add(sum, a.field[kSum]), a.field[kSquares])};
  }
};

template <class T>
struct LogSumExp : ReducerBase<Reducer::kLogSumExp, T, 2> {
  using LogSumExp::ReducerBase::ReducerBase;
  using State = Fields<T, 2>;

  HWY_INLINE State Identity() const { return {Splat<T>(-Limits<T>::infinity()), Splat<T>(0)}; }
  HWY_INLINE State Start(Vec<T> x) const { return {x, Splat<T>(1)}; }

  // Where `largest` is known already, and has been made finite.
  static HWY_INLINE Vec<T> AddTerm(Vec<T> sum, Vec<T> x, Vec<T> largest) {
    return AddDecayed<T>(sum, AtLeast(Splat<T>(0), hn::Sub(largest, x)));
  }

  // A NaN reaches the sum through the distance. Equal infinities must not.
  HWY_INLINE State Combine(State a, State b) const {
    const Vec<T> distance = hn::IfThenZeroElse(hn::Eq(a.field[0], b.field[0]),
                                               hn::Abs(hn::Sub(a.field[0], b.field[0])));
    const Mask<T> b_is_larger = hn::Gt(b.field[0], a.field[0]);
    return {hn::Max(a.field[0], b.field[0]),
            hn::MulAdd(hn::IfThenElse(b_is_larger, a.field[1], b.field[1]),
                       AddDecayed<T>(Splat<T>(-0.0), distance),
                       hn::IfThenElse(b_is_larger, b.field[1], a.field[1]))};
  }
};

// The largest magnitude, and the sum of powers relative to it. Slow, but nothing leaves its range.
struct ScaledPowers : ReducerBase<Reducer::kScaledPowers, double, 2> {
  explicit ScaledPowers(const FoldParams& params) : ReducerBase(params), power(params.p) {}

  HWY_INLINE State Identity() const { return {Splat<double>(0), Splat<double>(0)}; }
  HWY_INLINE State Combine(State a, State b) const {
    Merge(a, b);
    return a;
  }
  HWY_NOINLINE void Merge(State& a, const State& b) const {
    const Mask<double> b_is_larger = hn::Gt(b.field[0], a.field[0]);
    const Vec<double> largest = hn::Max(a.field[0], b.field[0]);
    const Vec<double> ratio = hn::IfThenElse(hn::Eq(a.field[0], b.field[0]), Splat<double>(1),
                                             hn::Div(hn::Min(a.field[0], b.field[0]), largest));
    a = {largest, hn::MulAdd(hn::IfThenElse(b_is_larger, a.field[1], b.field[1]), power(ratio),
                             hn::IfThenElse(b_is_larger, b.field[1], a.field[1]))};
  }

  Power<double> power;
};

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_REDUCERS_INL_H_
