// x86 has no max that keeps NaN, and mending each one doubles the cost of a window. But its max
// raises a flag on meeting one. So a hasty source ignores NaN, and the rare sweep that has raised
// the flag is run again with a careful one.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_HASTY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_HASTY_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_HASTY_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_HASTY_INL_H_
#endif

#include "kernels/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86

template <FoldLoop kHasty, FoldLoop kCareful>
void CarefulIfNan(const Sweep& sweep, const Operands& operands) {
  // HastyArgument knows only the first of equal values.
  if (operands.params->last) return kCareful(sweep, operands);
  const unsigned state = _mm_getcsr();
  if ((state & _MM_EXCEPT_INVALID) != 0) _mm_setcsr(state & ~_MM_EXCEPT_INVALID);
  // Called through a pointer that the compiler cannot follow, so that no max moves past the test.
  const volatile FoldLoop hasty = kHasty;
  hasty(sweep, operands);
  if ((_mm_getcsr() & _MM_EXCEPT_INVALID) != 0) kCareful(sweep, operands);
}

// Valgrind and some other emulators keep no flags.
inline bool MaxRaisesTheFlag() {
  const unsigned state = _mm_getcsr();
  _mm_setcsr(state & ~_MM_EXCEPT_INVALID);
  const volatile float nan = Limits<float>::quiet_NaN();
  [[maybe_unused]] const volatile float result =
      hn::GetLane(HastyExtreme<true>(Splat<float>(nan), Splat<float>(0)));
  const bool raised = (_mm_getcsr() & _MM_EXCEPT_INVALID) != 0;
  _mm_setcsr(state);
  return raised;
}

template <class Careful, class Hasty>
void AddHastyLoops(SimdTarget& target) {
  Loops& loops = AddLoops<Careful>(target);
  if (!MaxRaisesTheFlag()) return;
  loops.fold_lanes = CarefulIfNan<FoldLanes<Hasty>, FoldLanes<Careful>>;
  loops.fold_scanned = CarefulIfNan<FoldScanned<Hasty>, FoldScanned<Careful>>;
  loops.fold_runs = CarefulIfNan<FoldRuns<Hasty>, FoldRuns<Careful>>;
  loops.fold_permuted = CarefulIfNan<FoldPermuted<Hasty>, FoldPermuted<Careful>>;
}

template <class Careful, class Hasty>
void AddHastyPoolingLoops(SimdTarget& target) {
  AddHastyLoops<Careful, Hasty>(target);
  target.loops.back().fold_slid = MaxRaisesTheFlag()
                                      ? CarefulIfNan<FoldSlid<Hasty>, FoldSlid<Careful, false>>
                                      : FoldSlid<Careful, false>;
}

#else

template <class Careful, class Hasty>
void AddHastyLoops(SimdTarget& target) {
  AddLoops<Careful>(target);
}

template <class Careful, class Hasty>
void AddHastyPoolingLoops(SimdTarget& target) {
  AddPoolingLoops<Careful>(target);
}

#endif

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_HASTY_INL_H_
