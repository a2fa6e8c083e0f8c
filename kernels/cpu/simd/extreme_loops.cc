// The loops of max, min, any and all.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/extreme_loops.cc"
#include "hwy/foreach_target.h"
// Those below are compiled once for each target.
#include "kernels/cpu/simd/hasty-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

template <Reducer kReducer>
void AddFloatExtreme(SimdTarget& target) {
  AddHastyPoolingLoops<States<FloatExtreme<kReducer, float>>,
                       States<FloatExtreme<kReducer, float, true>>>(target);
  AddHastyLoops<States<FloatExtreme<kReducer, double>>,
                States<FloatExtreme<kReducer, double, true>>>(target);
}

void InstallExtremeLoops(SimdTarget& target) {
  AddFloatExtreme<Reducer::kFloatMax>(target);
  AddFloatExtreme<Reducer::kFloatMin>(target);
  AddPoolingLoops<States<Extreme<int8_t>>>(target);
  AddPoolingLoops<States<Extreme<int16_t>>>(target);
  AddPoolingLoops<States<Extreme<int16_t, Reducer::kHalfExtreme>>>(target);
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
