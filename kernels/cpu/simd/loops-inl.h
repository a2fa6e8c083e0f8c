// Compiles every loop for one source.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_LOOPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_LOOPS_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_LOOPS_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_LOOPS_INL_H_
#endif

#include "kernels/cpu/simd/install.h"
#include "kernels/cpu/simd/lanes_loop-inl.h"
#include "kernels/cpu/simd/permute_loop-inl.h"
#include "kernels/cpu/simd/runs_loop-inl.h"
#include "kernels/cpu/simd/scan_loop-inl.h"
#include "kernels/cpu/simd/slide_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

template <class Source>
void Lift(const Operands& operands, const uint8_t* use, int64_t count) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  using Flag = Signed<Lane>;
  const Source source(*operands.params, operands.src_plane);
  const auto* const data = reinterpret_cast<const typename Source::In*>(operands.src);
  const Sink<R> sink(reinterpret_cast<Lane*>(operands.dst), count + kLanes<Lane>,
                     operands.dst_plane);
  for (int64_t i = 0; i < count; i += kLanes<Lane>) {
    const auto flags = LoadWidened<Flag>(reinterpret_cast<const int8_t*>(use) + i);
    const auto unused = hn::RebindMask(Tag<Lane>(), hn::Eq(flags, Splat<Flag>(0)));
    const auto state = source.Start(data + i, Splat<Lane>(0));
    sink.Store(source.reducer, Select<R>(unused, source.reducer.Identity(), state), i);
  }
}

template <class Source>
Loops& AddLoops(SimdTarget& target) {
  using R = typename Source::Reducer;
  Loops& loops = target.loops.emplace_back(Loops{.reducer = R::kName,
                                                 .lane = DTypeOf<typename R::Lane>(),
                                                 .load = Source::kLoad,
                                                 .input = DTypeOf<typename Source::In>(),
                                                 .fields = R::kFields,
                                                 .lanes = kLanes<typename R::Lane>,
                                                 .idempotent = R::kIdempotent,
                                                 .ranked = R::kRanked,
                                                 .fold_lanes = FoldLanes<Source>});
  if constexpr (Source::kLoad != Load::kWeighted) {
    loops.fold_scanned = FoldScanned<Source>;
    loops.fold_runs = FoldRuns<Source>;
    loops.fold_permuted = FoldPermuted<Source>;
    loops.lift = Lift<Source>;
  }
  return loops;
}

// For the sources that pooling layers use.
template <class Source>
void AddPoolingLoops(SimdTarget& target) {
  AddLoops<Source>(target).fold_slid = FoldSlid<Source>;
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_LOOPS_INL_H_
