// The loop for contiguous groups: a run is folded into one vector, and the vector into one output
// for each interleaved channel.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_RUNS_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_RUNS_LOOP_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_RUNS_LOOP_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_RUNS_LOOP_INL_H_
#endif

#include <algorithm>

#include "kernels/core/axis.h"
#include "kernels/cpu/simd/sources-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

// How a vector lies on a run.
template <class Lane>
struct RunLayout {
  explicit RunLayout(const Sweep& sweep)
      : inner(sweep.inner), step(kLanes<Lane> / inner * inner), rank_step(sweep.rank_step) {
    for (int64_t i = 0, rank = 0; i < kLanes<Lane>; rank += rank_step) {
      for (int64_t c = 0; c < inner && i < kLanes<Lane>; ++c) ranks[i++] = static_cast<Lane>(rank);
    }
  }

  // The ranks of the vector that starts at `offset`.
  HWY_INLINE Vec<Lane> RanksAt(int64_t offset) const {
    const int64_t taps = inner == 1 ? offset : offset / inner;
    return hn::Add(hn::Load(Tag<Lane>(), ranks), Splat<Lane>(taps * rank_step));
  }

  int64_t inner;
  int64_t step;  // Lanes in use: whole taps only.
  int64_t rank_step;
  HWY_ALIGN Lane ranks[kLanes<Lane>];
};

// Folds the elements from `begin` to `end` of a run, in one chain.
template <class Source>
HWY_INLINE typename Source::State FoldShortRun(const Source& source,
                                               const RunLayout<typename Source::Lane>& layout,
                                               int64_t step, const typename Source::In* run,
                                               int64_t begin, int64_t end) {
  using R = typename Source::Reducer;
  const Tag<typename R::Lane> tag;
  const auto ranks_at = [&](int64_t offset) HWY_ATTR {
    return R::kRanked ? layout.RanksAt(offset) : hn::Zero(tag);
  };
  typename R::State state = source.Start(run + begin, ranks_at(begin));
  if (end - begin < step) {
    return Select<R>(hn::FirstN(tag, end - begin), state, source.reducer.Identity());
  }
  int64_t x = begin + step;
  for (; x + step <= end; x += step) state = source.Absorb(state, run + x, ranks_at(x));
  if (x == end) return state;
  // The last vector overlaps the one before, so that nothing past the run is read.
  return Select<R>(hn::FirstN(tag, x + step - end), state,
                   source.Absorb(state, run + end - step, ranks_at(end - step)));
}

inline constexpr int kRunChains = 4;
inline constexpr int64_t kShortRunVectors = 2 * kRunChains;
// Longer runs are halved, which bounds the rounding error at any length.
inline constexpr int64_t kLeafVectors = 32 * kRunChains;

template <class Source>
HWY_NOINLINE void FoldLongRun(const Source& shared_source,
                              const RunLayout<typename Source::Lane>& layout,
                              const typename Source::In* run, int64_t begin, int64_t end,
                              typename Source::State& result) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  const Source source = shared_source;
  const int64_t step = layout.step;
  if (end - begin > kLeafVectors * step) {
    int64_t half = kLeafVectors / 2 * step;
    while (3 * half < end - begin) half *= 2;
    typename R::State second;
    FoldLongRun(shared_source, layout, run, begin, begin + half, result);
    FoldLongRun(shared_source, layout, run, begin + half, end, second);
    result = source.reducer.Combine(result, second);
    return;
  }
  const Vec<Lane> rank_step = Splat<Lane>(R::kRanked ? step / layout.inner * layout.rank_step : 0);
  Vec<Lane> ranks = R::kRanked ? layout.RanksAt(begin) : Splat<Lane>(0);
  typename R::State chains[kRunChains];
  int64_t x = begin;
#pragma GCC unroll 4
  for (auto& chain : chains) {
    chain = source.Start(run + x, ranks);
    x += step;
    ranks = hn::Add(ranks, rank_step);
  }
  // What is left over is nothing or at least a vector, for FoldShortRun to overlap.
  while (x + (kRunChains + 1) * step <= end || x + kRunChains * step == end) {
#pragma GCC unroll 4
    for (auto& chain : chains) {
      chain = source.Absorb(chain, run + x, ranks);
      x += step;
      if constexpr (R::kRanked) ranks = hn::Add(ranks, rank_step);
    }
  }
  const R& reducer = source.reducer;
  result =
      reducer.Combine(reducer.Combine(chains[0], chains[1]), reducer.Combine(chains[2], chains[3]));
  if (x < end) result = reducer.Combine(result, FoldShortRun(source, layout, step, run, x, end));
}

// Lane i of states[0] becomes the fold of all lanes of states[i], for i < count. Each level halves
// the lanes of two runs at once, in an order that is the same for every run.
template <class R>
HWY_NOINLINE void FoldEachVector(const R& shared_reducer, typename R::State* states,
                                 int64_t count) {
  const R reducer = shared_reducer;
  const Tag<typename R::Lane> tag;
  for (int64_t lanes = kLanes<typename R::Lane>; lanes > 1; lanes /= 2) {
    for (int64_t i = 0; i < count; i += 2) {
      const typename R::State& low = states[i];
      const typename R::State& high = states[std::min(i + 1, count - 1)];
      typename R::State even;
      typename R::State odd;
      POOLSERVE_EACH_FIELD(R) {
        even.field[f] = hn::ConcatEven(tag, high.field[f], low.field[f]);
        odd.field[f] = hn::ConcatOdd(tag, high.field[f], low.field[f]);
      }
      states[i / 2] = reducer.Combine(even, odd);
    }
    count = (count + 1) / 2;
  }
}

// Folds the first `step` lanes into the first `inner`, channel by channel.
template <class R>
HWY_NOINLINE void FoldChannels(const R& reducer, const RunLayout<typename R::Lane>& layout,
                               typename R::State& state) {
  using Lane = typename R::Lane;
  const Tag<Lane> tag;
  for (int64_t taps = layout.step / layout.inner; taps > 1; taps = (taps + 1) / 2) {
    typename R::State upper;
    POOLSERVE_EACH_FIELD(R) {
      HWY_ALIGN Lane lanes[2 * kLanes<Lane>];
      hn::Store(state.field[f], tag, lanes);
      hn::Store(state.field[f], tag, lanes + kLanes<Lane>);
      upper.field[f] = hn::LoadU(tag, lanes + (taps + 1) / 2 * layout.inner);
    }
    state =
        Select<R>(hn::FirstN(tag, taps / 2 * layout.inner), reducer.Combine(state, upper), state);
  }
}

template <class Source>
void FoldRuns(const Sweep& sweep, const Operands& operands) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  const Source shared_source(*operands.params, operands.src_plane);
  const Source source = shared_source;
  const RunLayout<Lane> layout(sweep);
  const int64_t step = layout.step;
  const int64_t inner = layout.inner;
  Sink<R> sink(sweep, operands);

  typename R::State pending[kLanes<Lane>];
  HWY_ALIGN Lane divisors[kLanes<Lane>] = {};
  int64_t count = 0;
  const auto flush = [&]() HWY_ATTR {
    FoldEachVector(shared_source.reducer, pending, count);
    sink.Store(source.reducer, pending[0], hn::Load(Tag<Lane>(), divisors));
    sink.next += count;
    count = 0;
  };

  const std::span<const Strip> strips = sweep.strips;
  const auto* slice = reinterpret_cast<const typename Source::In*>(operands.src);
  for (int64_t slices = sweep.slices; slices > 0; --slices, slice += sweep.slice_step) {
    for (const Strip& strip : strips) {
      const int64_t length = strip.width;
      const int64_t row_step = strip.row_step;
      const auto divisor = static_cast<Lane>(R::kDivides ? strip.divisor : 1);
      const auto* run = slice + strip.src;
      for (int64_t rows = strip.rows; rows > 0; --rows, run += row_step) {
        if (length > kShortRunVectors * step) {
          FoldLongRun(shared_source, layout, run, 0, length, pending[count]);
        } else {
          pending[count] = length == 0 ? source.reducer.Identity()
                                       : FoldShortRun(source, layout, step, run, 0, length);
        }
        if (inner == 1) {
          if constexpr (R::kDivides) divisors[count] = divisor;
          if (++count == kLanes<Lane>) flush();
        } else {
          FoldChannels(shared_source.reducer, layout, pending[0]);
          sink.Store(source.reducer, pending[0], Splat<Lane>(divisor));
          sink.next += inner;
        }
      }
    }
  }
  if (count > 0) flush();
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_RUNS_LOOP_INL_H_
