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

// Folds the elements from `begin` to `end` of kRuns runs, each in one chain.
template <class Source, int kRuns>
HWY_INLINE void FoldShortRuns(const Source& source, const RunLayout<typename Source::Lane>& layout,
                              int64_t step, const typename Source::In* run, int64_t run_step,
                              int64_t begin, int64_t end, typename Source::State (&states)[kRuns]) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  const Tag<Lane> tag;
  const auto ranks_at = [&](int64_t offset) HWY_ATTR {
    return R::kRanked ? layout.RanksAt(offset) : hn::Zero(tag);
  };
  constexpr int64_t kAhead = kPrefetchBytes / sizeof(*run);
  POOLSERVE_UNROLLED (i, kRuns) {
    Prefetch<Lane>(run + i * run_step + begin, kAhead, 0);
    states[i] = source.Start(run + i * run_step + begin, ranks_at(begin));
  }
  if (end - begin < step) {
    const Mask<Lane> real = hn::FirstN(tag, end - begin);
    POOLSERVE_UNROLLED (i, kRuns) states[i] = Select<R>(real, states[i], source.reducer.Identity());
    return;
  }
  int64_t x = begin + step;
  for (; x + step <= end; x += step) {
    POOLSERVE_UNROLLED (i, kRuns) {
      Prefetch<Lane>(run + i * run_step + x, kAhead, 0);
      states[i] = source.Absorb(states[i], run + i * run_step + x, ranks_at(x));
    }
  }
  if (x == end) return;
  // The last vector overlaps the one before, so that nothing past the run is read.
  const Mask<Lane> seen = hn::FirstN(tag, x + step - end);
  POOLSERVE_UNROLLED (i, kRuns) {
    const auto* const last = run + i * run_step + end - step;
    states[i] = Select<R>(seen, states[i], source.Absorb(states[i], last, ranks_at(end - step)));
  }
}

inline constexpr int kRunChains = 4;
inline constexpr int64_t kShortRunVectors = 4 * kRunChains;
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
  constexpr int64_t kAhead = kPrefetchBytes / sizeof(*run);
  POOLSERVE_UNROLLED (i, kRunChains) {
    Prefetch<Lane>(run + x, kAhead, i);
    chains[i] = source.Start(run + x + i * step, ranks);
    ranks = hn::Add(ranks, rank_step);
  }
  x += kRunChains * step;
  // What is left over is nothing or at least a vector, for FoldShortRuns to overlap.
  const int64_t last_turn = end - ((end - x) % step == 0 ? kRunChains : kRunChains + 1) * step;
  for (; x <= last_turn; x += kRunChains * step) {
    POOLSERVE_UNROLLED (i, kRunChains) {
      Prefetch<Lane>(run + x, kAhead, i);
      chains[i] = source.Absorb(chains[i], run + x + i * step, ranks);
      if constexpr (R::kRanked) ranks = hn::Add(ranks, rank_step);
    }
  }
  const R& reducer = source.reducer;
  result =
      reducer.Combine(reducer.Combine(chains[0], chains[1]), reducer.Combine(chains[2], chains[3]));
  if (x == end) return;
  typename R::State rest[1];
  FoldShortRuns(source, layout, step, run, 0, x, end, rest);
  result = reducer.Combine(result, rest[0]);
}

// Folds neighbouring lanes of both, so that each takes half a vector.
template <class R>
HWY_INLINE typename R::State Halve(const R& reducer, typename R::State low,
                                   typename R::State high) {
  const Tag<typename R::Lane> tag;
  typename R::State even;
  typename R::State odd;
  POOLSERVE_UNROLLED (f, R::kFields) {
    even.field[f] = hn::ConcatEven(tag, high.field[f], low.field[f]);
    odd.field[f] = hn::ConcatOdd(tag, high.field[f], low.field[f]);
  }
  return reducer.Combine(even, odd);
}

// `count` vectors hold runs of `lanes` lanes each. Leaves one lane for each run in states[0],
// folded in an order that is the same for every run.
template <class R>
HWY_INLINE void FoldAcross(const R& reducer, typename R::State* states, int64_t count,
                           int64_t lanes) {
  for (; lanes > 1; lanes /= 2, count = (count + 1) / 2) {
    for (int64_t i = 0; i < count; i += 2) {
      states[i / 2] = Halve(reducer, states[i], states[std::min(i + 1, count - 1)]);
    }
  }
}

// Folds `batches` vectors of outputs, from short runs of one length.
template <class Source>
HWY_NOINLINE void FoldBatches(const Source& shared_source,
                              const RunLayout<typename Source::Lane>& layout,
                              const typename Source::In* run, const Strip& strip, int64_t batches,
                              Sink<typename Source::Reducer> sink) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  constexpr int kTogether = kLanes<Lane> >= 4 && R::kFields == 1 ? 4 : 2;
  constexpr int64_t kGroups = kLanes<Lane> / kTogether;
  const Source source = shared_source;
  const int64_t length = strip.width;
  const int64_t run_step = strip.row_step;
  const Vec<Lane> divisor = Splat<Lane>(R::kDivides ? strip.divisor : 1);
  for (; batches > 0; --batches, sink.next += kLanes<Lane>) {
    typename R::State groups[kGroups];
    for (int64_t g = 0; g < kGroups; ++g, run += kTogether * run_step) {
      typename R::State runs[kTogether];
      FoldShortRuns(source, layout, kLanes<Lane>, run, run_step, 0, length, runs);
      groups[g] = Halve(source.reducer, runs[0], runs[1]);
      if constexpr (kTogether == 4) {
        groups[g] = Halve(source.reducer, groups[g], Halve(source.reducer, runs[2], runs[3]));
      }
    }
    FoldAcross(source.reducer, groups, kGroups, kGroups);
    sink.Store(source.reducer, groups[0], divisor);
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
    POOLSERVE_UNROLLED (f, R::kFields) {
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
    FoldAcross(source.reducer, pending, count, kLanes<Lane>);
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
      const bool is_short = length <= kShortRunVectors * step;
      int64_t rows = strip.rows;
      if (is_short && inner == 1 && length > 0 && rows >= kLanes<Lane>) {
        if (count > 0) flush();
        const int64_t batches = rows / kLanes<Lane>;
        FoldBatches(shared_source, layout, run, strip, batches, sink);
        sink.next += batches * kLanes<Lane>;
        run += batches * kLanes<Lane> * row_step;
        rows %= kLanes<Lane>;
      }
      for (; rows > 0; --rows, run += row_step) {
        if (is_short) {
          typename R::State state[1] = {source.reducer.Identity()};
          if (length > 0) FoldShortRuns(source, layout, step, run, 0, 0, length, state);
          pending[count] = state[0];
        } else {
          FoldLongRun(shared_source, layout, run, 0, length, pending[count]);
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
