// Everything that is compiled once for each instruction set.

#ifndef POOLSERVE_KERNELS_CPU_SIMD_TARGET_H_
#define POOLSERVE_KERNELS_CPU_SIMD_TARGET_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/cpu/finish.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/row_maps.h"

namespace poolserve::cpu {

struct SimdTarget {
  std::string name;
  int64_t vector_bytes;
  std::vector<Loops> loops;
  ConvertFn convert;
  TermMaps terms;
  FinishFn finish;

  // Null if this combination is not compiled.
  const Loops* Find(Reducer reducer, DType lane, Load load, DType input) const;

  void Convert(DType from, const void* src, DType to, void* dst, int64_t count,
               Rounding rounding = Rounding::kNearestEven) const {
    convert(from, static_cast<const std::byte*>(src), to, static_cast<std::byte*>(dst), count,
            rounding);
  }
};

// The size of the pieces that a permutation moves. One lane may take several indices.
constexpr int64_t PermuteUnit(int64_t vector_bytes, int64_t lane_bytes) {
  if (vector_bytes >= 32 && lane_bytes >= 4) return 4;
  return vector_bytes == 64 ? lane_bytes : 1;
}

// Those that this build has and this processor runs, best first.
std::span<const SimdTarget> SimdTargets();

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_SIMD_TARGET_H_
