// The loop for contiguous groups: a run is folded into one vector, and the vector into one output
// for each interleaved channel. Runs are read four at a time from places far apart, which is how
// memory is fastest, but the order of additions within a run depends on its length alone.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_RUNS_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_RUNS_LOOP_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_RUNS_LOOP_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_RUNS_LOOP_INL_H_
#endif

#include <algorithm>
#include <optional>

#include "kernels/core/axis.h"
#include "kernels/cpu/simd/shuffles-inl.h"
#include "kernels/cpu/simd/sources-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

// A leaf is a few chains end to end, and a long run is a tree of leaves. That bounds the rounding
// error at any length.
inline constexpr int64_t kLeafVectors = 256;

// How a vector lies on a run.
template <class Lane>
struct RunLayout {
  explicit RunLayout(const Sweep& sweep)
      : inner(sweep.inner),
        taps(kLanes<Lane> / inner),
        step(taps * inner),
        tap_rank(sweep.rank_step),
        vector_rank(taps * tap_rank) {
    for (int64_t i = 0, rank = 0; i < kLanes<Lane>; rank += tap_rank) {
      for (int64_t c = 0; c < inner && i < kLanes<Lane>; ++c) ranks[i++] = static_cast<Lane>(rank);
    }
  }

  HWY_INLINE int64_t WholeVectors(int64_t length) const {
    return step == kLanes<Lane> ? length / kLanes<Lane> : length / step;
  }

  int64_t inner;
  int64_t taps;  // In a vector.
  int64_t step;  // Lanes in use: whole taps only.
  int64_t tap_rank;
  int64_t vector_rank;
  HWY_ALIGN Lane ranks[kLanes<Lane>];
};

// Folds `rows` rows, in each of kCount streams. Those of stream i go to out[i * kLanes].
template <int kCount, class Source>
HWY_NOINLINE void FoldLeaves(const Source& shared_source,
                             const RunLayout<typename Source::Lane>& layout,
                             const typename Source::In* run, int64_t length, int64_t stream_step,
                             int64_t rows, int64_t row_step, typename Source::State* out) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  const Tag<Lane> tag;
  const Source source = shared_source;
  const int64_t step = layout.step;
  const int64_t vectors = std::max<int64_t>(layout.WholeVectors(length), 1);
  const int64_t rest = length - vectors * step;
  const int64_t vector_rank = layout.vector_rank;
  const auto ranks_from = [&](int64_t rank) POOLSERVE_INLINE_LAMBDA {
    return R::kRanked ? hn::Add(hn::Load(tag, layout.ranks), Splat<Lane>(rank)) : hn::Zero(tag);
  };
  const Vec<Lane> last_ranks = ranks_from((length - step) / layout.inner * layout.tap_rank);
  const Mask<Lane> keeps = hn::FirstN(tag, rest < 0 ? length : step - rest);
  for (; rows > 0; --rows, run += row_step, ++out) {
    typename R::State states[kCount];
    for (int64_t done = 0;;) {
      const auto* const chain = run + done * step;
      const auto address = [&](int64_t t, int i) POOLSERVE_INLINE_LAMBDA {
        Prefetch<Lane>(chain + t * step + i * stream_step, kPrefetchBytes / sizeof(*run), 0);
        return chain + t * step + i * stream_step;
      };
      const auto ranks = [&](int64_t t) POOLSERVE_INLINE_LAMBDA {
        return ranks_from((done + t) * vector_rank);
      };
      FoldChains(source, std::min(vectors - done, R::kLongestChain), address, ranks, states);
      if (done > 0) {
        POOLSERVE_UNROLLED (i, kCount) {
          states[i] = source.reducer.Combine(out[i * kLanes<Lane>], states[i]);
        }
      }
      done += R::kLongestChain;
      if (done >= vectors) break;
      POOLSERVE_UNROLLED (i, kCount) out[i * kLanes<Lane>] = states[i];
    }
    if (rest > 0) {
      // The last vector overlaps the one before, so that nothing past the run is read.
      POOLSERVE_UNROLLED (i, kCount) {
        const auto* const last = run + i * stream_step + length - step;
        states[i] = Select<R>(keeps, states[i], source.Absorb(states[i], last, last_ranks));
      }
    } else if (rest < 0) {
      POOLSERVE_UNROLLED (i, kCount) {
        states[i] = Select<R>(keeps, states[i], source.reducer.Identity());
      }
    }
    POOLSERVE_UNROLLED (i, kCount) out[i * kLanes<Lane>] = states[i];
  }
}

// Folds into `state` what follows it on its run, `vectors` further on.
template <class R>
HWY_NOINLINE void Append(const R& reducer, const RunLayout<typename R::Lane>& layout,
                         typename R::State& state, const typename R::State& later,
                         int64_t vectors) {
  const auto rank = Splat<typename R::Lane>(vectors * layout.vector_rank);
  state = reducer.Combine(state, AddRank<R>(later, rank));
}

// Folds `vectors` whole vectors in each stream, into out[i * kLanes].
template <class Source>
void FoldTrees(const Source& source, const RunLayout<typename Source::Lane>& layout,
               const typename Source::In* run, int64_t vectors, int64_t stream_step,
               typename Source::State* out) {
  constexpr int64_t kGap = kLanes<typename Source::Lane>;
  if (vectors <= kLeafVectors) {
    return FoldLeaves<kStreams>(source, layout, run, vectors * layout.step, stream_step, 1, 0, out);
  }
  const int64_t half = vectors / 2;
  typename Source::State later[kStreams * kGap];
  FoldTrees(source, layout, run, half, stream_step, out);
  FoldTrees(source, layout, run + half * layout.step, vectors - half, stream_step, later);
  for (int i = 0; i < kStreams; ++i) {
    Append(source.reducer, layout, out[i * kGap], later[i * kGap], half);
  }
}

// A long run is four equal parts and a short rest. With a `stream_step`, this folds a run of each
// stream into out[i * kLanes]. Without one, it folds one run, whose parts serve as the streams.
template <class Source>
HWY_NOINLINE void FoldLongRuns(const Source& source, const RunLayout<typename Source::Lane>& layout,
                               const typename Source::In* run, int64_t length,
                               std::optional<int64_t> stream_step, typename Source::State* out) {
  constexpr int64_t kGap = kLanes<typename Source::Lane>;
  const int64_t vectors = (layout.WholeVectors(length) - 1) / kStreams;
  const int64_t part = vectors * layout.step;
  const int64_t rest = length - kStreams * part;
  typename Source::State later[kStreams * kGap];
  const auto append = [&](int i, int from, int64_t parts) HWY_ATTR {
    Append(source.reducer, layout, out[i * kGap], later[from * kGap], parts * vectors);
  };
  if (!stream_step) {
    FoldTrees(source, layout, run, vectors, part, later);
    out[0] = later[0];
    FoldLeaves<1>(source, layout, run + kStreams * part, rest, 0, 1, 0, later);
    for (int p = 1; p <= kStreams; ++p) append(0, p % kStreams, p);
    return;
  }
  FoldTrees(source, layout, run, vectors, *stream_step, out);
  for (int p = 1; p <= kStreams; ++p) {
    if (p < kStreams) {
      FoldTrees(source, layout, run + p * part, vectors, *stream_step, later);
    } else {
      FoldLeaves<kStreams>(source, layout, run + p * part, rest, *stream_step, 1, 0, later);
    }
    for (int i = 0; i < kStreams; ++i) append(i, i, p);
  }
}

// Folds neighbouring lanes of both, so that each takes half a vector.
template <class R>
HWY_INLINE typename R::State Halve(const R& reducer, typename R::State low,
                                   typename R::State high) {
  POOLSERVE_UNROLLED (f, R::kFields) Deinterleave<typename R::Lane>(low.field[f], high.field[f]);
  return reducer.Combine(low, high);
}

// Turns the states of `count` runs into a lane for each, in an order that is the same for every
// run.
template <class R>
HWY_INLINE typename R::State FoldAcross(const R& reducer, typename R::State* states,
                                        int64_t count) {
  int64_t lanes = kLanes<typename R::Lane>;
  if constexpr (R::kFields == 1 && kLanes<typename R::Lane> >= 8) {
    // Three levels in registers.
    for (int64_t i = count; i % 8 != 0; ++i) states[i] = states[0];
    count = CeilDiv(count, 8);
    lanes /= 8;
    for (int64_t i = 0; i < count; ++i) {
      const auto four = [&](const typename R::State* s) POOLSERVE_INLINE_LAMBDA {
        return Halve(reducer, Halve(reducer, s[0], s[1]), Halve(reducer, s[2], s[3]));
      };
      states[i] = Halve(reducer, four(states + 8 * i), four(states + 8 * i + 4));
    }
  }
  for (; lanes > 1; lanes /= 2, count = (count + 1) / 2) {
    for (int64_t i = 0; i < count; i += 2) {
      states[i / 2] = Halve(reducer, states[i], states[std::min(i + 1, count - 1)]);
    }
  }
  return states[0];
}

// Folds the first `taps` groups of `inner` lanes into the first.
template <class R>
HWY_INLINE typename R::State FoldChannels(const R& reducer, int64_t taps, int64_t inner,
                                          typename R::State state) {
  using Lane = typename R::Lane;
  for (; taps > 1; taps = (taps + 1) / 2) {
    typename R::State upper;
    POOLSERVE_UNROLLED (f, R::kFields) {
      upper.field[f] = LanesFrom<Lane>(state.field[f], (taps + 1) / 2 * inner);
    }
    state =
        Select<R>(hn::FirstN(Tag<Lane>(), taps / 2 * inner), reducer.Combine(state, upper), state);
  }
  return state;
}

// Stores the outputs of up to kLanes runs, and moves the sink on.
template <class R>
HWY_NOINLINE void StoreRuns(const R& reducer, const RunLayout<typename R::Lane>& layout,
                            typename R::State* states, int64_t count,
                            const typename R::Lane* divisors, Sink<R>& sink) {
  using Lane = typename R::Lane;
  if (layout.inner == 1) {
    sink.Store(reducer,
               sink.Divided(FoldAcross(reducer, states, count), hn::Load(Tag<Lane>(), divisors)));
    sink.next += count;
    return;
  }
  const Sink<R> own = sink;
  const int64_t inner = layout.inner;
  const int64_t taps = layout.taps;
  for (int64_t i = 0; i < count; ++i) {
    const typename R::State state = FoldChannels(reducer, taps, inner, states[i]);
    own.Store(reducer, own.Divided(state, Splat<Lane>(divisors[i])), i * inner);
  }
  sink.next += count * inner;
}

// Folds the first kStreams * `share` rows of a strip, a share to each stream.
template <class Source>
HWY_NOINLINE void FoldShares(const Source& source, const RunLayout<typename Source::Lane>& layout,
                             const typename Source::In* run, const Strip& strip, int64_t share,
                             const Sink<typename Source::Reducer>& sink) {
  using Lane = typename Source::Lane;
  constexpr int64_t kBatch = kLanes<Lane>;
  HWY_ALIGN Lane divisors[kBatch];
  hn::Store(Splat<Lane>(Source::Reducer::kDivides ? strip.divisor : 1), Tag<Lane>(), divisors);
  const int64_t stream_step = share * strip.row_step;
  for (int64_t done = 0; done < share; done += kBatch, run += kBatch * strip.row_step) {
    const int64_t rows = std::min(kBatch, share - done);
    typename Source::State states[kStreams * kBatch];
    if (strip.width <= kLeafVectors * layout.step) {
      FoldLeaves<kStreams>(source, layout, run, strip.width, stream_step, rows, strip.row_step,
                           states);
    } else {
      for (int64_t row = 0; row < rows; ++row) {
        FoldLongRuns(source, layout, run + row * strip.row_step, strip.width, stream_step,
                     states + row);
      }
    }
    if (Source::Reducer::kFields == 1 && layout.inner == 1 && rows == kBatch) {
      // The common case, without the calls.
      const Sink<typename Source::Reducer> own = sink;
      for (int i = 0; i < kStreams; ++i) {
        const auto state = FoldAcross(source.reducer, states + i * kBatch, kBatch);
        own.template Store<false>(
            source.reducer, own.Divided(state, hn::Load(Tag<Lane>(), divisors)), i * share + done);
      }
      continue;
    }
    for (int i = 0; i < kStreams; ++i) {
      auto own = sink;
      own.next = sink.next + (i * share + done) * layout.inner;
      own.end = sink.next + (i + 1) * share * layout.inner;
      StoreRuns(source.reducer, layout, states + i * kBatch, rows, divisors, own);
    }
  }
}

template <class Source>
void FoldRuns(const Sweep& sweep, const Operands& operands) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  const Source source(*operands.params, operands.src_plane);
  const RunLayout<Lane> layout(sweep);
  Sink<R> sink(sweep, operands);

  typename R::State pending[kLanes<Lane>];
  HWY_ALIGN Lane divisors[kLanes<Lane>] = {};
  int64_t count = 0;
  const auto flush = [&]() HWY_ATTR {
    if (count > 0) StoreRuns(source.reducer, layout, pending, count, divisors, sink);
    count = 0;
  };

  const auto* slice = reinterpret_cast<const typename Source::In*>(operands.src);
  for (int64_t slices = sweep.slices; slices > 0; --slices, slice += sweep.slice_step) {
    for (const Strip& strip : sweep.strips) {
      const int64_t length = strip.width;
      int64_t row = 0;
      if (strip.rows >= kStreams && strip.rows * length >= kLeafVectors * layout.step) {
        flush();
        FoldShares(source, layout, slice + strip.src, strip, strip.rows / kStreams, sink);
        row = strip.rows / kStreams * kStreams;
        sink.next += row * layout.inner;
      }
      while (row < strip.rows) {
        const auto* const run = slice + strip.src + row * strip.row_step;
        int64_t rows = 1;
        if (length == 0) {
          pending[count] = source.reducer.Identity();
        } else if (length <= kLeafVectors * layout.step) {
          rows = std::min(strip.rows - row, kLanes<Lane> - count);
          FoldLeaves<1>(source, layout, run, length, 0, rows, strip.row_step, pending + count);
        } else {
          FoldLongRuns(source, layout, run, length, std::nullopt, pending + count);
        }
        if constexpr (R::kDivides) std::fill_n(divisors + count, rows, strip.divisor);
        row += rows;
        count += rows;
        if (count == kLanes<Lane>) flush();
      }
    }
  }
  flush();
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_RUNS_LOOP_INL_H_
