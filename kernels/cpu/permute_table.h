// The tables that tell the permute loop where each tap along a line lies in its vectors.

#ifndef POOLSERVE_KERNELS_CPU_PERMUTE_TABLE_H_
#define POOLSERVE_KERNELS_CPU_PERMUTE_TABLE_H_

#include "kernels/cpu/loops.h"
#include "kernels/cpu/sweep_builder.h"

namespace poolserve::cpu {

// Sets the sweep's line taps, blocks and patterns, from its `inner` and `vectors`.
void AddPermuteBlocks(const Dim& line, const Loops& loops, Sweep& sweep);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_PERMUTE_TABLE_H_
