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

template <class Source>
inline constexpr int64_t kPartialLanes = kPartialBytes /
                                         (sizeof(typename Source::Lane) * Source::Reducer::kFields);

// Folds one row into `sink`, on top of the partial results in `carry` if there are any.
template <class Source>
HWY_INLINE void FoldRow(const Source& source, const typename Source::In* row, int64_t width,
                        const Tap* taps, int64_t count,
                        const States<typename Source::Reducer>& partials,
                        const typename Source::Lane* carry,
                        const Sink<typename Source::Reducer>& sink,
                        Vec<typename Source::Lane> divisor) {
  using Lane = typename Source::Lane;
  using State = typename Source::State;
  constexpr int64_t kStep = kLanes<Lane>;
  constexpr int kUnroll = Source::Reducer::kFields > 2 ? 2 : 4;
  int64_t x = 0;
  for (; x + kUnroll * kStep <= width; x += kUnroll * kStep) {
    State states[kUnroll];
    FoldTaps<false>(source, row + x, taps, count, states);
    POOLSERVE_UNROLLED (i, kUnroll) {
      if (carry) states[i] = partials.Absorb(states[i], carry + x + i * kStep, Splat<Lane>(0));
      sink.Store(source.reducer, states[i], divisor, x + i * kStep);
    }
  }
  for (; x < width; x += kStep) {
    // The last vector overlaps the one before, so that nothing past the row is read.
    const int64_t at = std::min(x, std::max<int64_t>(width - kStep, 0));
    State state[1];
    FoldTaps<false>(source, row + at, taps, count, state);
    if (carry) state[0] = partials.Absorb(state[0], carry + at, Splat<Lane>(0));
    sink.Store(source.reducer, state[0], divisor, at);
  }
}

// For a piece of a row, of at most kPartialLanes.
template <class Source>
HWY_NOINLINE void FoldManyTaps(const FoldParams& params, int64_t src_plane,
                               const typename Source::In* row, int64_t width, const Tap* taps,
                               int64_t count, int64_t streams,
                               const Sink<typename Source::Reducer>& sink, double divisor) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  constexpr int64_t kPlane = kPartialLanes<Source>;
  constexpr int64_t kSize = kPlane * R::kFields;
  HWY_ALIGN Lane buffers[2 * kSize];
  const Sink<R> partial[2] = {{buffers, kPlane, kPlane}, {buffers + kSize, kPlane, kPlane}};

  if (count > kTapsPerChain) {
    const int64_t half = count / 2;
    FoldManyTaps<Source>(params, src_plane, row, width, taps, half, streams, partial[0], 1);
    FoldManyTaps<Source>(params, src_plane, row, width, taps + half, count - half, streams,
                         partial[1], 1);
    const Tap both[2] = {{0}, {kSize}};
    FoldManyTaps<States<R>>(params, kPlane, buffers, width, both, 2, streams, sink, divisor);
    return;
  }
  const Source source(params, src_plane);
  const States<R> partials(params, kPlane);
  const Lane* carry = nullptr;
  for (int64_t t = 0, turn = 0; t < count; t += streams, turn ^= 1) {
    const Sink<R> into = t + streams < count ? partial[turn] : sink;
    FoldRow(source, row, width, taps + t, std::min(streams, count - t), partials, carry, into,
            Splat<Lane>(divisor));
    carry = into.next;
  }
}

template <class Source>
void FoldLanes(const Sweep& sweep, const Operands& operands) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  const Source source(*operands.params, operands.src_plane);
  const States<R> no_partials(*operands.params, 0);
  Sink<R> sink(sweep, operands);
  const std::span<const Strip> strips = sweep.strips;
  const Tap* const all_taps = sweep.taps.data();
  const auto* slice = reinterpret_cast<const typename Source::In*>(operands.src);
  for (int64_t slices = sweep.slices; slices > 0; --slices, slice += sweep.slice_step) {
    for (const Strip& strip : strips) {
      const Tap* const taps = all_taps + strip.first_tap;
      const int64_t count = strip.taps;
      const int64_t width = strip.width;
      const Vec<Lane> divisor = Splat<Lane>(R::kDivides ? strip.divisor : 1);
      const auto* row = slice + strip.src;
      for (int64_t rows = strip.rows; rows > 0; --rows, row += strip.row_step) {
        if (count == 0) {
          for (int64_t x = 0; x < width; x += kLanes<Lane>) {
            sink.Store(source.reducer, source.reducer.Identity(), divisor, x);
          }
        } else if (count <= kTapsAtOnce) {
          FoldRow(source, row, width, taps, count, no_partials, nullptr, sink, divisor);
        } else {
          for (int64_t x = 0; x < width;) {
            // The last two pieces share what is left, so that neither is narrower than a vector.
            const int64_t left = width - x;
            constexpr int64_t kMost = kPartialLanes<Source>;
            const int64_t piece = left <= kMost ? left : (left < 2 * kMost ? kMost / 2 : kMost);
            Sink<R> into = sink;
            into.next += x;
            FoldManyTaps<Source>(*operands.params, operands.src_plane, row + x, piece, taps, count,
                                 sweep.streams, into, strip.divisor);
            x += piece;
          }
        }
        sink.next += width;
      }
    }
  }
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_LANES_LOOP_INL_H_
