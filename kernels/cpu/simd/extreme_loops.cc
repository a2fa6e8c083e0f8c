// The loops of max, min, any and all.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/extreme_loops.cc"
#include "hwy/foreach_target.h"
// Those below are compiled once for each target.
#include "kernels/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

namespace {

#if HWY_ARCH_X86

// x86 has no max that keeps NaN, and mending each one doubles the cost of a window. But its max
// raises a flag on meeting one, so the rare sweep that did can be run again with care.
template <FoldLoop kHasty, FoldLoop kCareful>
void CarefulIfNan(const Sweep& sweep, const Operands& operands) {
  const unsigned state = _mm_getcsr();
  if ((state & _MM_EXCEPT_INVALID) != 0) _mm_setcsr(state & ~_MM_EXCEPT_INVALID);
  // Called through a pointer that the compiler cannot follow, so that no max moves past the test.
  const volatile FoldLoop hasty = kHasty;
  hasty(sweep, operands);
  if ((_mm_getcsr() & _MM_EXCEPT_INVALID) != 0) kCareful(sweep, operands);
}

// Valgrind and some other emulators keep no flags.
bool MaxRaisesTheFlag() {
  const unsigned state = _mm_getcsr();
  _mm_setcsr(state & ~_MM_EXCEPT_INVALID);
  const volatile float nan = Limits<float>::quiet_NaN();
  [[maybe_unused]] const volatile float result =
      hn::GetLane(HastyExtreme<true>(Splat<float>(nan), Splat<float>(0)));
  const bool raised = (_mm_getcsr() & _MM_EXCEPT_INVALID) != 0;
  _mm_setcsr(state);
  return raised;
}

#endif

template <Reducer kReducer>
void AddFloatExtreme(SimdTarget& target) {
  using Careful = States<FloatExtreme<kReducer>>;
  AddLoops<Careful, !HWY_ARCH_X86>(target);
#if HWY_ARCH_X86
  if (!MaxRaisesTheFlag()) return;
  using Hasty = States<FloatExtreme<kReducer, true>>;
  Loops& loops = target.loops.back();
  loops.fold_lanes = CarefulIfNan<FoldLanes<Hasty>, FoldLanes<Careful>>;
  loops.fold_runs = CarefulIfNan<FoldRuns<Hasty>, FoldRuns<Careful>>;
  loops.fold_permuted =
      CarefulIfNan<FoldPermuted<Hasty, kForPooling>, FoldPermuted<Careful, false>>;
#endif
}

}  // namespace

void InstallExtremeLoops(SimdTarget& target) {
  AddFloatExtreme<Reducer::kFloatMax>(target);
  AddFloatExtreme<Reducer::kFloatMin>(target);
  AddLoops<States<Extreme<int8_t>>, kForPooling>(target);
  AddLoops<States<Extreme<int16_t>>, kForPooling>(target);
  AddLoops<States<Extreme<int32_t>>>(target);
  AddLoops<States<Extreme<int64_t>>>(target);
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace poolserve::cpu {
POOLSERVE_DEFINE_INSTALLER(InstallExtremeLoops)
}  // namespace poolserve::cpu
#endif
