// Folds wide rows from a list of their addresses. Masked rows are never read, weights ride on the
// taps, and indices or a break between byte ranges cost no copy of the box.

#ifndef POOLSERVE_KERNELS_CPU_ROW_LIST_H_
#define POOLSERVE_KERNELS_CPU_ROW_LIST_H_

#include <cstddef>

#include "absl/status/status.h"
#include "kernels/cpu/op_data.h"
#include "kernels/cpu/states.h"

namespace poolserve::cpu {

// FAILED_PRECONDITION, with the reason, for a kernel that cannot or should not list rows.
absl::Status CheckListsRows(const CpuKernel& kernel);

// As FoldBox.
void FoldRowList(const OpData& data, const Box& box, const StateLayout& layout, std::byte* states,
                 Arena& arena);

// The same straight to results, for a box that holds whole groups. It spares short groups, such as
// embedding bags, two more trips through their outputs.
bool CanFinishRows(const Recipe& recipe);
void FinishRowList(const OpData& data, const Box& box, const StateLayout& layout,
                   std::byte* results, Arena& arena);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_ROW_LIST_H_
