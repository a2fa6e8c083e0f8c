// The loops of variances, log-sum-exp and products of floats.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/statistic_loops.cc"
#include "hwy/foreach_target.h"
// Those below are compiled once for each target.
#include "kernels/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

template <class T>
void AddStatisticLoops(SimdTarget& target) {
  AddLoops<States<Moments<T>>>(target);
  AddLoops<Elements<Moments<T>, T>>(target);
  AddLoops<States<LogSumExp<T>>>(target);
  AddLoops<Elements<LogSumExp<T>, T>>(target);
  AddLoops<States<Product<T>>>(target);
}

void InstallStatisticLoops(SimdTarget& target) {
  AddStatisticLoops<float>(target);
  AddStatisticLoops<double>(target);
  AddLoops<States<ScaledPowers>>(target);
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace poolserve::cpu {
POOLSERVE_DEFINE_INSTALLER(InstallStatisticLoops)
}  // namespace poolserve::cpu
#endif
