// The loop for short windows along a contiguous line. It folds the rows of a window lane by lane,
// and then gathers each tap along the line from those registers, by a table. So any stride,
// dilation, padding and small number of channels takes the same code.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_PERMUTE_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_PERMUTE_LOOP_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_PERMUTE_LOOP_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_PERMUTE_LOOP_INL_H_
#endif

#include "kernels/cpu/simd/sources-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

// A count of 0 is one that is known only at run time.
template <class Source, int kVectors, int kRowTaps, int kLineTaps>
HWY_INLINE void FoldPermutedStrip(const Source& source, const Sweep& sweep, const Strip& strip,
                                  const typename Source::In* row,
                                  Sink<typename Source::Reducer>& sink) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  using State = typename R::State;
  const int64_t row_taps = kRowTaps > 0 ? kRowTaps : strip.taps;
  const int64_t line_taps = kLineTaps > 0 ? kLineTaps : sweep.line_taps;
  const int64_t row_step = strip.row_step;
  const std::span<const Block> blocks = sweep.blocks;
  const VectorBytes* const patterns = sweep.patterns.data();
  const Vec<Lane> rank_step = Splat<Lane>(R::kRanked ? sweep.rank_step : 0);
  const Vec<Lane> row_divisor = Splat<Lane>(R::kDivides ? strip.divisor : 1);
  // A copy tells the compiler that no store changes them.
  Tap own_taps[kRowTaps + 1];
  const Tap* const listed_taps = sweep.taps.data() + strip.first_tap;
  POOLSERVE_UNROLLED (t, kRowTaps) own_taps[t] = listed_taps[t];

  for (int64_t rows = strip.rows; rows > 0; --rows, row += row_step) {
    for (const Block& block : blocks) {
      const VectorBytes* const pattern = patterns + block.pattern;
      const int64_t src_step = block.src_step;
      const int64_t outputs = block.outputs;
      const auto* data = row + block.src;
      int64_t repeats = block.repeats;
      do {
        State columns[kVectors];
        // One vector means a stride of 1 and two a stride of 2, so just as many rows are new.
        FoldTaps<true, kRowTaps, std::max(kRowTaps - kVectors, 0)>(
            source, data, kRowTaps > 0 ? own_taps : listed_taps, row_taps, columns);
        const auto gather = [&](int64_t tap) HWY_ATTR {
          const auto indices =
              hn::Load(Tag<Signed<Lane>>(), reinterpret_cast<const Signed<Lane>*>(pattern + tap));
          State picked;
          POOLSERVE_UNROLLED (f, R::kFields) {
            picked.field[f] = Permute<Lane, kVectors>(columns[0].field[f],
                                                      columns[kVectors - 1].field[f], indices);
          }
          // For an idempotent reducer, the table repeats a real tap in place of padding.
          if constexpr (R::kIdempotent) return picked;
          const auto padding = hn::Lt(indices, Splat<Signed<Lane>>(0));
          return Select<R>(hn::RebindMask(Tag<Lane>(), padding), source.reducer.Identity(), picked);
        };
        State state = gather(0);
        Vec<Lane> rank = rank_step;
        for (int64_t tap = 1; tap < line_taps; ++tap, rank = hn::Add(rank, rank_step)) {
          state = source.reducer.Combine(state, AddRank<R>(gather(tap), rank));
        }
        Vec<Lane> divisor = row_divisor;
        if constexpr (R::kDivides) {
          divisor = hn::Mul(
              divisor, hn::Load(Tag<Lane>(), reinterpret_cast<const Lane*>(pattern + line_taps)));
        }
        sink.Store(source.reducer, state, divisor);
        sink.next += outputs;
        data += src_step;
      } while (--repeats > 0);
    }
  }
}

template <class Source, int kVectors, int kLineTaps>
HWY_NOINLINE void FoldPermutedWith(const Sweep& sweep, const Operands& operands) {
  using R = typename Source::Reducer;
  const Source source(*operands.params, operands.src_plane);
  Sink<R> sink(sweep, operands);
  const std::span<const Strip> strips = sweep.strips;
  const auto* slice = reinterpret_cast<const typename Source::In*>(operands.src);
  for (int64_t slices = sweep.slices; slices > 0; --slices, slice += sweep.slice_step) {
    for (const Strip& strip : strips) {
      if (strip.taps == 0) {
        const int64_t outputs = strip.rows * strip.width;
        for (int64_t x = 0; x < outputs; x += kLanes<typename R::Lane>) {
          sink.Store(source.reducer, source.reducer.Identity(), Splat<typename R::Lane>(1), x);
        }
        sink.next += outputs;
      } else if (kLineTaps > 0 && strip.taps == kLineTaps) {
        FoldPermutedStrip<Source, kVectors, kLineTaps, kLineTaps>(source, sweep, strip,
                                                                  slice + strip.src, sink);
      } else {
        FoldPermutedStrip<Source, kVectors, 0, kLineTaps>(source, sweep, strip, slice + strip.src,
                                                          sink);
      }
    }
  }
}

// Windows of 2 and 3 are unrolled for the sources that pooling layers use.
template <class Source, bool kUnrollsCommonWindows>
void FoldPermuted(const Sweep& sweep, const Operands& operands) {
  const bool two = sweep.vectors == 2;
  if constexpr (kUnrollsCommonWindows) {
    if (sweep.line_taps == 2 && two) return FoldPermutedWith<Source, 2, 2>(sweep, operands);
    if (sweep.line_taps == 3 && two) return FoldPermutedWith<Source, 2, 3>(sweep, operands);
    if (sweep.line_taps == 3) return FoldPermutedWith<Source, 1, 3>(sweep, operands);
  }
  two ? FoldPermutedWith<Source, 2, 0>(sweep, operands)
      : FoldPermutedWith<Source, 1, 0>(sweep, operands);
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_PERMUTE_LOOP_INL_H_
