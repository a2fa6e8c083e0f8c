#include "kernels/cpu/simd_target.h"

#include <algorithm>

#include "hwy/targets.h"
#include "kernels/cpu/simd/install.h"

namespace poolserve::cpu {
namespace {

std::vector<SimdTarget> MakeTargets() {
  std::vector<SimdTarget> targets;
  const auto add = [&](int64_t highway_target, const char* name, int64_t vector_bytes) {
    const int64_t usable = HWY_TARGETS & (hwy::SupportedTargets() | HWY_STATIC_TARGET);
    if ((usable & highway_target) == 0) return;
    SimdTarget& target = targets.emplace_back(SimdTarget{name, vector_bytes});
    for (const auto install :
         {InstallArgumentLoops, InstallConvert, InstallExtremeLoops, InstallFinish,
          InstallFloatSumLoops, InstallIntegerLoops, InstallStatisticLoops, InstallTermMaps}) {
      install(highway_target, target);
    }
  };
#if HWY_ARCH_X86
  add(HWY_AVX3_DL, "avx512", 64);
  add(HWY_AVX2, "avx2", 32);
  add(HWY_SSSE3, "ssse3", 16);
#else
  add(HWY_STATIC_TARGET, "neon", 16);
#endif
  return targets;
}

}  // namespace

const Loops* SimdTarget::Find(Reducer reducer, DType lane, Load load, DType input) const {
  const auto found = std::ranges::find_if(loops, [&](const Loops& entry) {
    // A state of one field is just a value.
    const bool loads_alike = entry.load == load || (load == Load::kValues && entry.fields == 1 &&
                                                    entry.load == Load::kStates);
    return entry.reducer == reducer && entry.lane == lane && entry.input == input && loads_alike;
  });
  return found == loops.end() ? nullptr : &*found;
}

std::span<const SimdTarget> SimdTargets() {
  static const auto* const targets = new std::vector<SimdTarget>(MakeTargets());
  return *targets;
}

}  // namespace poolserve::cpu
