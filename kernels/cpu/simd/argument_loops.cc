// The loops that track positions: argmax and argmin, and first and last under a mask.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/argument_loops.cc"
#include "hwy/foreach_target.h"
// Those below are compiled once for each target.
#include "kernels/cpu/simd/hasty-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

template <class Lane, class In>
using Keys = Elements<Argument<Lane>, In, KeyMap<Lane, In>>;

void InstallArgumentLoops(SimdTarget& target) {
  AddLoops<States<Argument<int32_t>>>(target);
  AddHastyPoolingLoops<Keys<int32_t, float>, Elements<HastyArgument, float, HastyKeyMap>>(target);
  AddLoops<Keys<int32_t, int32_t>>(target);
  AddLoops<States<Argument<int64_t>>>(target);
  AddLoops<Keys<int64_t, double>>(target);
  AddLoops<Keys<int64_t, int64_t>>(target);
  AddLoops<States<BestRank<int32_t>>>(target);
  AddLoops<Elements<BestRank<int32_t>, int32_t>>(target);
  AddLoops<States<BestRank<int64_t>>>(target);
  AddLoops<Elements<BestRank<int64_t>, int64_t>>(target);
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace poolserve::cpu {
POOLSERVE_DEFINE_INSTALLER(InstallArgumentLoops)
}  // namespace poolserve::cpu
#endif
