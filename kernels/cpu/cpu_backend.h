// The CPU backend: SIMD kernels, chosen at run time for the processor.

#ifndef POOLSERVE_KERNELS_CPU_CPU_BACKEND_H_
#define POOLSERVE_KERNELS_CPU_CPU_BACKEND_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/backend.h"

namespace poolserve {

// The SIMD targets that this build has and this processor runs, best first: some of "avx512",
// "avx2", "ssse3" and "neon".
std::vector<std::string> SupportedSimdTargets();

// An empty `simd_target` picks the best.
absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const std::string& simd_target = "");

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CPU_CPU_BACKEND_H_
