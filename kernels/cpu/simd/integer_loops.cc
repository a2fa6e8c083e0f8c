// The loops of exact sums, means and products of integers.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/integer_loops.cc"
#include "hwy/foreach_target.h"
// Those below are compiled once for each target.
#include "kernels/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

void InstallIntegerLoops(SimdTarget& target) {
  AddLoops<States<Sum<int16_t>>>(target);
  AddPoolingLoops<Elements<Sum<int16_t>, int8_t>>(target);
  AddPoolingLoops<Elements<Sum<int16_t>, uint8_t>>(target);
  AddLoops<States<Sum<int32_t>>>(target);
  AddLoops<Elements<Sum<int32_t>, int8_t>>(target);
  AddLoops<Elements<Sum<int32_t>, uint8_t>>(target);
  AddPoolingLoops<Elements<Sum<int32_t>, uint16_t>>(target);
  AddLoops<States<Sum<int64_t>>>(target);
  AddLoops<Elements<Sum<double>, int64_t, EstimateMap>>(target);
  AddLoops<States<Product<int64_t>>>(target);
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace poolserve::cpu {
POOLSERVE_DEFINE_INSTALLER(InstallIntegerLoops)
}  // namespace poolserve::cpu
#endif
