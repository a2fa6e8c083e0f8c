// The loop for the windows that pooling layers use most, along a contiguous line with one channel.
// It folds the rows of a window lane by lane, and then slides those registers against each other.
// Each element is loaded once for each row of outputs, and every lane gives an output.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_SLIDE_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_SLIDE_LOOP_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_SLIDE_LOOP_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_SLIDE_LOOP_INL_H_
#endif

#include <algorithm>

#include "kernels/cpu/simd/rows-inl.h"
#include "kernels/cpu/simd/shuffles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

template <class R, int64_t kFirst>
HWY_INLINE typename R::State SlideStates(typename R::State low, typename R::State high) {
  POOLSERVE_UNROLLED (f, R::kFields) {
    low.field[f] = Slide<typename R::Lane, kFirst>(low.field[f], high.field[f]);
  }
  return low;
}

// Windows of 2 or 3 taps at a stride of 2, or of 4 at a stride of 4. Two taps are the even and odd
// lanes of a pair of vectors, and a third is the odd lanes of the output before.
template <class Source, int kTaps>
class HalvingWindows {
 public:
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  using State = typename R::State;

  static constexpr int kVectors = kTaps == 4 ? 4 : 2;

  HWY_INLINE explicit HalvingWindows(const Sweep& sweep)
      : rank_step_(Splat<Lane>(R::kRanked ? sweep.rank_step : 0)),
        last_real_(sweep.last_real),
        divisors_(reinterpret_cast<const Lane*>(sweep.patterns.data())),
        starts_on_element_(kTaps == 3 && !sweep.starts_padded),
        ends_padded_(sweep.ends_padded) {}

  template <int kRows>
  HWY_INLINE void FoldRow(const Source& source, TapList taps, const typename Source::In* data,
                          int64_t width, Vec<Lane> row_divisor, Sink<R> sink) const {
    const R& reducer = source.reducer;
    State before = reducer.Identity();
    if (starts_on_element_) {
      State first[1];
      FoldTapsAt<kRows>(source, taps, data++, first);
      before = SlideStates<R, 1>(before, first[0]);
    }
    const Lane* divisors = divisors_;
    const auto halve = [&](State& even, State& odd, Vec<Lane> rank) POOLSERVE_INLINE_LAMBDA {
      POOLSERVE_UNROLLED (f, R::kFields) Deinterleave<Lane>(even.field[f], odd.field[f]);
      return reducer.Combine(even, AddRank<R>(odd, rank));
    };
    for (; width > 0;
         width -= kLanes<Lane>, data += kVectors * kLanes<Lane>, sink.next += kLanes<Lane>) {
      State pair[kVectors];
      FoldTapsAt<kRows>(source, taps, data, pair);
      if (HWY_UNLIKELY(ends_padded_ && width <= kLanes<Lane>)) {
        POOLSERVE_UNROLLED (i, kVectors) {
          const int64_t real = std::clamp<int64_t>(last_real_ - i * kLanes<Lane>, 0, kLanes<Lane>);
          pair[i] = Select<R>(hn::FirstN(Tag<Lane>(), real), pair[i], reducer.Identity());
        }
        divisors = divisors_ + 2 * kLanes<Lane>;
      }
      State state = halve(pair[0], pair[1], rank_step_);
      if constexpr (kTaps == 4) {
        State later = halve(pair[2], pair[3], rank_step_);
        state = halve(state, later, hn::Add(rank_step_, rank_step_));
      }
      if constexpr (kTaps == 3) {
        state = reducer.Combine(SlideStates<R, kLanes<Lane> - 1>(before, pair[1]),
                                AddRank<R>(state, rank_step_));
        before = pair[1];
      }
      if constexpr (R::kDivides) {
        state = sink.Divided(state, hn::Mul(row_divisor, hn::Load(Tag<Lane>(), divisors)));
        divisors = divisors_ + kLanes<Lane>;
      }
      sink.Store(reducer, state);
    }
  }

 private:
  Vec<Lane> rank_step_;
  int64_t last_real_;
  const Lane* divisors_;
  bool starts_on_element_;
  bool ends_padded_;
};

// Windows of 2, 3 or 5 taps at a stride of 1, one for each element. A row may be many lines end
// to end, and a table says which neighbours belong to another line.
template <class Source, int kTaps>
class CentredWindows {
 public:
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  using State = typename R::State;

  HWY_INLINE explicit CentredWindows(const Sweep& sweep)
      : rank_step_(Splat<Lane>(R::kRanked ? sweep.rank_step : 0)),
        line_(sweep.line),
        advance_(kLanes<Lane> % line_),
        table_size_(line_ + 2 * kLanes<Lane>),
        tables_(reinterpret_cast<const Lane*>(sweep.patterns.data())) {}

  template <int kRows>
  HWY_INLINE void FoldRow(const Source& source, TapList taps, const typename Source::In* data,
                          int64_t width, Vec<Lane> row_divisor, Sink<R> sink) const {
    const R& reducer = source.reducer;
    State next[1];
    FoldTapsAt<kRows>(source, taps, data, next);
    State own = next[0];
    for (int64_t column = 0; width > 0; width -= kLanes<Lane>, sink.next += kLanes<Lane>) {
      const State before = own;
      own = next[0];
      data += kLanes<Lane>;
      FoldTapsAt<kRows>(source, taps, data, next);
      const Lane* const tables = tables_ + column;
      State state = Widen<1>(reducer, kTaps == 2 ? own : AddRank<R>(own, rank_step_), before, own,
                             next[0], tables);
      if constexpr (kTaps == 5) {
        state = Widen<2>(reducer, AddRank<R>(state, rank_step_), before, own, next[0], tables);
      }
      if constexpr (R::kDivides) {
        state = sink.Divided(state, hn::Mul(row_divisor, hn::LoadU(Tag<Lane>(), tables)));
      }
      sink.Store(reducer, state);
      column += column + advance_ < line_ ? advance_ : advance_ - line_;
    }
  }

 private:
  // Adds the taps that lie kBy from the element. A window of 2 has none on the left.
  template <int kBy>
  HWY_INLINE State Widen(const R& reducer, State state, State before, State own, State next,
                         const Lane* tables) const {
    const auto unless = [&](const Lane* marks, State tap) POOLSERVE_INLINE_LAMBDA {
      return Select<R>(hn::MaskFromVec(hn::LoadU(Tag<Lane>(), marks)), reducer.Identity(), tap);
    };
    const Lane* const near_start = tables + kBy * table_size_;
    const State left = unless(near_start, SlideStates<R, kLanes<Lane> - kBy>(before, own));
    State right = unless(near_start + kBy, SlideStates<R, kBy>(own, next));
    if constexpr (kTaps == 2) return reducer.Combine(state, AddRank<R>(right, rank_step_));
    POOLSERVE_UNROLLED (i, 2 * kBy) right = AddRank<R>(right, rank_step_);
    return reducer.Combine(state, reducer.Combine(left, right));
  }

  Vec<Lane> rank_step_;
  int64_t line_;
  int64_t advance_;
  int64_t table_size_;
  const Lane* tables_;
};

// Windows with kRows rows, if that is not 0, get an unrolled loop.
template <class Source, class Windows, int kRows>
HWY_NOINLINE void FoldSlidWith(const Sweep& sweep, const Operands& operands) {
  using R = typename Source::Reducer;
  const Source source(*operands.params, operands.src_plane);
  const Windows windows(sweep);
  const auto fold = [&](const StripRows<Source>& rows) POOLSERVE_INLINE_LAMBDA {
    const Strip& strip = rows.strip;
    const Tap* const listed = sweep.taps.data() + strip.first_tap;
    const auto divisor = Splat<typename R::Lane>(R::kDivides ? strip.divisor : 1);
    const int64_t width = strip.width;
    const auto fold_rows = [&](auto rows_known, TapList taps) POOLSERVE_INLINE_LAMBDA {
      rows.ForEach([&](const auto* row, Sink<R> sink) POOLSERVE_INLINE_LAMBDA {
        windows.template FoldRow<decltype(rows_known)::value>(source, taps, row, width, divisor,
                                                              sink);
      });
    };
    if (kRows == 0 || strip.taps != kRows) {
      return fold_rows(Count<0>(), {listed, strip.taps});
    }
    // A copy tells the compiler that no store changes them.
    Tap taps[kRows + 1];
    POOLSERVE_UNROLLED (t, kRows) {
      taps[t] = {t == 0 ? 0 : listed[t].offset, listed[t].rank, 1, listed[t].ahead};
    }
    fold_rows(Count<kRows>(), {taps, kRows});
  };
  ForEachStrip(source, sweep, operands, fold);
}

template <class Source, bool kUnrollsSquares = true>
void FoldSlid(const Sweep& sweep, const Operands& operands) {
  constexpr int kUnit = kUnrollsSquares ? 1 : 0;
  // By taps, from 2.
  static constexpr FoldLoop kHalving[] = {
      FoldSlidWith<Source, HalvingWindows<Source, 2>, 2 * kUnit>,
      FoldSlidWith<Source, HalvingWindows<Source, 3>, 3 * kUnit>,
      FoldSlidWith<Source, HalvingWindows<Source, 4>, 0>};
  static constexpr FoldLoop kCentred[] = {
      FoldSlidWith<Source, CentredWindows<Source, 2>, 0>,
      FoldSlidWith<Source, CentredWindows<Source, 3>, 3 * kUnit>, nullptr,
      FoldSlidWith<Source, CentredWindows<Source, 5>, 5 * kUnit>};
  (sweep.line > 0 ? kCentred : kHalving)[sweep.line_taps - 2](sweep, operands);
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_SLIDE_LOOP_INL_H_
