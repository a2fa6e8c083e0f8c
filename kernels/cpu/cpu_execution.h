// A batch on the CPU: op after op, with the tiles of all its requests in each stage.

#ifndef POOLSERVE_KERNELS_CPU_CPU_EXECUTION_H_
#define POOLSERVE_KERNELS_CPU_CPU_EXECUTION_H_

#include <memory>
#include <span>

#include "kernels/core/backend.h"

namespace poolserve::cpu {

// The jobs' kernels are CpuKernels.
std::unique_ptr<Execution> StartCpuExecution(std::span<Job* const> jobs, BufferPool& pool,
                                             int threads);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_CPU_EXECUTION_H_
