// The loop for wide rows: each lane folds its own column of taps.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_LANES_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_LANES_LOOP_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_LANES_LOOP_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_LANES_LOOP_INL_H_
#endif

#include <algorithm>

#include "kernels/core/axis.h"
#include "kernels/cpu/simd/sources-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

// Up to this many taps are folded in one go, and up to kTapsPerChain in one chain of partial
// results. Longer lists are halved, which bounds the rounding error at any length.
inline constexpr int64_t kTapsAtOnce = 16;
inline constexpr int64_t kTapsPerChain = 256;
// Partial results of one piece of a row stay in L1.
inline constexpr int64_t kPartialBytes = 8192;

template <class R>
inline constexpr int64_t kPartialLanes = kPartialBytes / (sizeof(typename R::Lane) * R::kFields);

// Rows of outputs that have the same taps.
template <class Source>
struct Rows {
  const typename Source::In* src;
  int64_t width;
  TapList taps;
  double divisor = 1;
  int64_t count = 1;
  int64_t src_step = 0;
  int64_t dst_step = 0;
  // If set, each row stands for kFewVectors of them that lie this far apart.
  int64_t far_src_step = 0;
  int64_t far_dst_step = 0;
};

// A single row whose taps are folded in turns. Its partial results give the last vector a place of
// its own, and so can be updated in place.
template <class Lane>
struct Turns {
  int64_t count;
  int64_t fewest;  // Taps in a turn. The first turns have one more.
  bool spread;     // A turn takes taps from all over the list, and not neighbours.
  Lane* partials;
};

template <class R>
inline constexpr int kFewVectors = R::kFields > 2 ? 2 : kStreams;

// Folds several vectors at once where it can, to hide the latency of each. The last vector of a row
// overlaps the one before, so that nothing past the row is read unless it is narrower than that.
template <class Source>
HWY_NOINLINE void FoldRows(const Source& shared_source, const Rows<Source>& rows,
                           const Sink<typename Source::Reducer>& shared_sink,
                           const Turns<typename Source::Lane>* turns = nullptr) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  using In = typename Source::In;
  constexpr int64_t kStep = kLanes<Lane>;
  constexpr int kFew = kFewVectors<R>;
  constexpr int kMany = R::kFields == 1 ? 2 * kFew : kFew;
  // Copies tell the compiler that no store changes them.
  const Source source = shared_source;
  Sink<R> sink = shared_sink;
  TapList taps = rows.taps;
  const int64_t width = rows.width;
  const Lane* carry = nullptr;
  const Vec<Lane> divisor = Splat<Lane>(R::kDivides ? rows.divisor : 1);
  const auto fold = [&](auto count, const In* src, int64_t src_step, const Lane* from, int64_t dst,
                        int64_t dst_step) POOLSERVE_INLINE_LAMBDA {
    constexpr int kCount = decltype(count)::value;
    typename R::State states[kCount];
    FoldTaps(
        source, taps, [&](int i) { return src + i * src_step; }, states);
    if (from != nullptr) {
      POOLSERVE_UNROLLED (i, kCount) {
        states[i] = source.reducer.Combine(
            states[i], LoadState(source.reducer, from + i * kStep, kPartialLanes<R>));
      }
    }
    POOLSERVE_UNROLLED (i, kCount) states[i] = sink.Divided(states[i], divisor);
    POOLSERVE_UNROLLED (i, kCount) {
      sink.template Store<(kCount == 1)>(source.reducer, states[i], dst + i * dst_step);
    }
  };
  const auto carry_at = [&](int64_t x) { return carry != nullptr ? carry + x : nullptr; };

  const int64_t wide = width / (kMany * kStep) * (kMany * kStep);
  const int64_t last_x = std::max<int64_t>(width - kStep, 0);
  const bool far = rows.far_src_step != 0;
  const int64_t down_src = far ? rows.far_src_step : rows.src_step;
  const int64_t down_dst = far ? rows.far_dst_step : rows.dst_step;
  const int64_t count = turns != nullptr ? turns->count : rows.count;
  for (int64_t row = 0; row < count;) {
    const bool is_partial = turns != nullptr && row + 1 < count;
    if (turns != nullptr) {
      const int64_t fewest = turns->fewest;
      const int64_t with_more = rows.taps.count - fewest * count;
      taps = {rows.taps.first + (turns->spread ? row : row * fewest + std::min(row, with_more)),
              fewest + (row < with_more ? 1 : 0), turns->spread ? count : 1};
      carry = row > 0 ? turns->partials : nullptr;
      sink =
          is_partial ? Sink<R>(turns->partials, kPartialLanes<R>, kPartialLanes<R>) : shared_sink;
    }
    // What is left of wide rows is folded down a few rows at once, if their stores all fit.
    const bool down = far || (row + kFew <= rows.count &&
                              (row + kFew - 1) * rows.dst_step + kStep <= sink.end - sink.next);
    const In* const src = rows.src + row * rows.src_step;
    const int64_t dst = row * rows.dst_step;
    row += down && !far ? kFew : 1;
    for (int i = 0; wide > 0 && i < (down ? kFew : 1); ++i) {
      const In* const own_src = src + i * down_src;
      const int64_t own_dst = dst + i * down_dst;
      for (int64_t x = 0; x < wide; x += kMany * kStep) {
        fold(Count<kMany>(), own_src + x, kStep, carry_at(x), own_dst + x, kStep);
      }
    }
    int64_t x = wide;
    if (down) {
      for (; x < width; x += kStep) {
        const int64_t at = std::min(x, last_x);
        fold(Count<kFew>(), src + at, down_src, nullptr, dst + at, down_dst);
      }
    }
    if (kFew < kMany && x + kFew * kStep <= width) {
      fold(Count<kFew>(), src + x, kStep, carry_at(x), dst + x, kStep);
      x += kFew * kStep;
    }
    for (; x < width; x += kStep) {
      const int64_t at = std::min(x, last_x);
      fold(Count<1>(), src + at, 0, carry_at(x), dst + (is_partial ? x : at), 0);
    }
  }
}

// For a piece of one row, of at most kPartialLanes.
template <class Source>
HWY_NOINLINE void FoldManyTaps(const Source& source, const FoldParams& params, Rows<Source> row,
                               int64_t streams, const Sink<typename Source::Reducer>& sink) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  constexpr int64_t kPlane = kPartialLanes<R>;
  constexpr int64_t kSize = kPlane * R::kFields;
  HWY_ALIGN Lane buffers[2 * kSize];
  const Sink<R> partial[2] = {{buffers, kPlane, kPlane}, {buffers + kSize, kPlane, kPlane}};

  const TapList all = row.taps;
  if (all.count > kTapsPerChain) {
    const int64_t half = all.count / 2;
    row.taps = {all.first, half};
    FoldManyTaps(source, params, row, streams, partial[0]);
    row.taps = {all.first + half, all.count - half};
    FoldManyTaps(source, params, row, streams, partial[1]);
    const Tap both[2] = {{0}, {kSize}};
    return FoldRows(States<R>(params, kPlane), {buffers, row.width, {both, 2}, row.divisor}, sink);
  }
  const int64_t count = CeilDiv(all.count, std::min(streams, R::kLongestChain));
  const Turns<Lane> turns = {count, all.count / count, streams != kNeighbouringRows, buffers};
  FoldRows(source, row, sink, &turns);
}

template <class Source>
void FoldLongRows(const Source& source, const FoldParams& params, const Rows<Source>& rows,
                  int64_t streams, const Sink<typename Source::Reducer>& sink) {
  constexpr int64_t kMost = kPartialLanes<typename Source::Reducer>;
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t x = 0; x < rows.width;) {
      // The last two pieces share what is left, so that neither is narrower than a vector.
      const int64_t left = rows.width - x;
      const int64_t piece = left <= kMost ? left : (left < 2 * kMost ? kMost / 2 : kMost);
      Sink<typename Source::Reducer> into = sink;
      into.next += row * rows.dst_step + x;
      FoldManyTaps(source, params,
                   {rows.src + row * rows.src_step + x, piece, rows.taps, rows.divisor}, streams,
                   into);
      x += piece;
    }
  }
}

template <class Source>
void FoldLanes(const Sweep& sweep, const Operands& operands) {
  const Source source(*operands.params, operands.src_plane);
  Sink<typename Source::Reducer> sink(sweep, operands);
  auto* const dst = sink.next;
  const auto* const src = reinterpret_cast<const typename Source::In*>(operands.src);
  const int64_t slice_outputs = sweep.slices > 1 ? sweep.outputs / sweep.slices : 0;
  constexpr int kFew = kFewVectors<typename Source::Reducer>;
  const int64_t at_once = std::clamp(sweep.streams, kTapsAtOnce, Source::Reducer::kLongestChain);
  const int64_t share =
      sweep.spreads_slices && std::ranges::max(sweep.strips, {}, &Strip::taps).taps <= at_once
          ? sweep.slices / kFew
          : 0;
  for (int64_t slice = 0; slice < share; ++slice) {
    for (const Strip& strip : sweep.strips) {
      sink.next = dst + slice * slice_outputs + strip.dst;
      FoldRows(source,
               {src + slice * sweep.slice_step + strip.src,
                strip.width,
                {sweep.taps.data() + strip.first_tap, strip.taps},
                strip.divisor,
                strip.rows,
                strip.row_step,
                strip.width,
                share * sweep.slice_step,
                share * slice_outputs},
               sink);
    }
  }
  for (int64_t first = share * kFew; first < sweep.slices; first += sweep.slices_together) {
    const int64_t end = std::min(first + sweep.slices_together, sweep.slices);
    for (const Strip& strip : sweep.strips) {
      // A strip of one row takes the same row of each slice.
      const bool across_slices = strip.rows == 1;
      Rows<Source> rows = {.width = strip.width,
                           .taps = {sweep.taps.data() + strip.first_tap, strip.taps},
                           .divisor = strip.divisor,
                           .count = across_slices ? end - first : strip.rows,
                           .src_step = across_slices ? sweep.slice_step : strip.row_step,
                           .dst_step = across_slices ? slice_outputs : strip.width};
      for (int64_t slice = first; slice < (across_slices ? first + 1 : end); ++slice) {
        rows.src = src + slice * sweep.slice_step + strip.src;
        sink.next = dst + slice * slice_outputs + strip.dst;
        if (strip.taps == 0) {
          const auto own_sink = sink;
          for (int64_t row = 0; row < rows.count; ++row) {
            own_sink.StoreIdentities(source.reducer, rows.width, row * rows.dst_step);
          }
        } else if (strip.taps <= at_once) {
          FoldRows(source, rows, sink);
        } else {
          FoldLongRows(source, *operands.params, rows, sweep.streams, sink);
        }
      }
    }
  }
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_LANES_LOOP_INL_H_
