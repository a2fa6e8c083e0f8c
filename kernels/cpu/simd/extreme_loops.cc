// The loops of max, min, any and all.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/extreme_loops.cc"
#include "hwy/foreach_target.h"
// Those below are compiled once for each target.
#include "kernels/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

void InstallExtremeLoops(SimdTarget& target) {
  AddLoops<States<FloatExtreme<Reducer::kFloatMax>>, kForPooling>(target);
  AddLoops<States<FloatExtreme<Reducer::kFloatMin>>>(target);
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
