// How each file in this folder adds its loops to a SimdTarget.

#ifndef POOLSERVE_KERNELS_CPU_SIMD_INSTALL_H_
#define POOLSERVE_KERNELS_CPU_SIMD_INSTALL_H_

#include <cstdint>

#include "kernels/cpu/simd_target.h"

namespace poolserve::cpu {

// `highway_target` is one of Highway's bits, such as HWY_AVX2.
void InstallArgumentLoops(int64_t highway_target, SimdTarget& target);
void InstallConvert(int64_t highway_target, SimdTarget& target);
void InstallExtremeLoops(int64_t highway_target, SimdTarget& target);
void InstallFinish(int64_t highway_target, SimdTarget& target);
void InstallFloatSumLoops(int64_t highway_target, SimdTarget& target);
void InstallIntegerLoops(int64_t highway_target, SimdTarget& target);
void InstallStatisticLoops(int64_t highway_target, SimdTarget& target);
void InstallTermMaps(int64_t highway_target, SimdTarget& target);

// Defines one of the above, from the function of the same name in each target's namespace.
// Highway's own dispatch is one global choice, and tests need several targets at once.
#define POOLSERVE_DEFINE_INSTALLER(name)                                   \
  void name(int64_t highway_target, SimdTarget& target) {                  \
    void (*install)(SimdTarget&) = &HWY_STATIC_DISPATCH(name);             \
    if (highway_target == HWY_AVX2) install = HWY_CHOOSE_AVX2(name);       \
    if (highway_target == HWY_AVX3_DL) install = HWY_CHOOSE_AVX3_DL(name); \
    install(target);                                                       \
  }

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_SIMD_INSTALL_H_
