// The tables of the loops that fold windows along a line in registers. Sweep describes them.

#ifndef POOLSERVE_KERNELS_CPU_LINE_TABLES_H_
#define POOLSERVE_KERNELS_CPU_LINE_TABLES_H_

#include <cstdint>

#include "kernels/cpu/sweep_builder.h"

namespace poolserve::cpu {

// Needs the sweep's `inner` and `vectors`.
void AddPermuteBlocks(const Dim& line, const Loops& loops, Sweep& sweep);

// These need its `line_taps`, and the first also `starts_padded`. `length` counts elements.
void AddHalvingTables(const Dim& line, int64_t length, const Loops& loops, Sweep& sweep);
void AddCentredTables(const Dim& line, const Loops& loops, Sweep& sweep);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_LINE_TABLES_H_
