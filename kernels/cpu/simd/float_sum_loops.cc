// The loops of sums, means and norms of floats.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/float_sum_loops.cc"
#include "hwy/foreach_target.h"
// Those below are compiled once for each target.
#include "kernels/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

template <class Lane, class In>
using Weighted = Elements<Sum<Lane>, In, WeightMap<Lane, In>>;
template <class Lane, class In, Load kLoad>
using Powers = Elements<Sum<Lane>, In, PowerMap<Lane, In, kLoad>>;

void InstallFloatSumLoops(SimdTarget& target) {
  AddPoolingLoops<States<Sum<float>>>(target);
  AddPoolingLoops<Elements<Sum<float>, Float16>>(target);
  AddPoolingLoops<Elements<Sum<float>, Bfloat16>>(target);
  AddLoops<States<Sum<double>>>(target);
  AddLoops<Weighted<float, float>>(target);
  AddLoops<Weighted<float, Float16>>(target);
  AddLoops<Weighted<float, Bfloat16>>(target);
  AddLoops<Powers<float, float, Load::kMagnitudes>>(target);
  AddLoops<Powers<float, float, Load::kSquares>>(target);
  AddLoops<Powers<float, Float16, Load::kSquares>>(target);
  AddLoops<Powers<float, Bfloat16, Load::kSquares>>(target);
  AddLoops<Powers<float, float, Load::kCubes>>(target);
  AddLoops<Powers<double, double, Load::kSquares>>(target);
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace poolserve::cpu {
POOLSERVE_DEFINE_INSTALLER(InstallFloatSumLoops)
}  // namespace poolserve::cpu
#endif
