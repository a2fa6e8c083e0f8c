// The loop for any short window along a contiguous line. It folds the rows of a window lane by
// lane, and then gathers each tap along the line from those registers, by a table. So any stride,
// dilation, padding and small number of channels takes the same code.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_PERMUTE_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_PERMUTE_LOOP_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_PERMUTE_LOOP_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_PERMUTE_LOOP_INL_H_
#endif

#include "kernels/cpu/simd/rows-inl.h"
#include "kernels/cpu/simd/shuffles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

// The outputs of a block, from its columns.
template <class R, int kVectors>
HWY_INLINE typename R::State FoldBlock(const R& reducer,
                                       const typename R::State (&columns)[kVectors],
                                       const VectorBytes* pattern, int64_t line_taps,
                                       Vec<typename R::Lane> rank_step) {
  using Lane = typename R::Lane;
  const auto gather = [&](int64_t tap) POOLSERVE_INLINE_LAMBDA {
    const auto indices =
        hn::Load(Tag<Signed<Lane>>(), reinterpret_cast<const Signed<Lane>*>(pattern + tap));
    typename R::State picked;
    POOLSERVE_UNROLLED (f, R::kFields) {
      picked.field[f] =
          Permute<Lane, kVectors>(columns[0].field[f], columns[kVectors - 1].field[f], indices);
    }
    // For an idempotent reducer, the table repeats a real tap in place of padding.
    if constexpr (R::kIdempotent) return picked;
    const auto padding = hn::Lt(indices, Splat<Signed<Lane>>(0));
    return Select<R>(hn::RebindMask(Tag<Lane>(), padding), reducer.Identity(), picked);
  };
  typename R::State state = gather(0);
  Vec<Lane> rank = rank_step;
  for (int64_t tap = 1; tap < line_taps; ++tap, rank = hn::Add(rank, rank_step)) {
    state = reducer.Combine(state, AddRank<R>(gather(tap), rank));
  }
  return state;
}

template <class Source, int kVectors>
HWY_NOINLINE void FoldPermutedWith(const Sweep& sweep, const Operands& operands) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  const Source source(*operands.params, operands.src_plane);
  const int64_t line_taps = sweep.line_taps;
  const std::span<const Block> blocks = sweep.blocks;
  const VectorBytes* const patterns = sweep.patterns.data();
  const Vec<Lane> rank_step = Splat<Lane>(R::kRanked ? sweep.rank_step : 0);
  const auto fold = [&](const StripRows<Source>& rows) POOLSERVE_INLINE_LAMBDA {
    const Strip& strip = rows.strip;
    const TapList taps = {sweep.taps.data() + strip.first_tap, strip.taps};
    const Vec<Lane> row_divisor = Splat<Lane>(R::kDivides ? strip.divisor : 1);
    rows.ForEach([&](const auto* row, Sink<R> sink) POOLSERVE_INLINE_LAMBDA {
      for (const Block block : blocks) {
        const VectorBytes* const pattern = patterns + block.pattern;
        Vec<Lane> divisor = row_divisor;
        if constexpr (R::kDivides) {
          divisor = hn::Mul(
              divisor, hn::Load(Tag<Lane>(), reinterpret_cast<const Lane*>(pattern + line_taps)));
        }
        const auto* data = row + block.src;
        for (int64_t i = 0; i < block.repeats; ++i, data += block.src_step) {
          typename R::State columns[kVectors];
          FoldTapsAt(source, taps, data, columns);
          const auto state = FoldBlock(source.reducer, columns, pattern, line_taps, rank_step);
          sink.Store(source.reducer, sink.Divided(state, divisor));
          sink.next += block.outputs;
        }
      }
    });
  };
  ForEachStrip(source, sweep, operands, fold);
}

template <class Source>
void FoldPermuted(const Sweep& sweep, const Operands& operands) {
  sweep.vectors == 2 ? FoldPermutedWith<Source, 2>(sweep, operands)
                     : FoldPermutedWith<Source, 1>(sweep, operands);
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_PERMUTE_LOOP_INL_H_
