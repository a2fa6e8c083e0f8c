// Folds one box into states: read where it lies if possible, and otherwise staged in scratch.

#ifndef POOLSERVE_KERNELS_CPU_BOX_FOLD_H_
#define POOLSERVE_KERNELS_CPU_BOX_FOLD_H_

#include <cstddef>
#include <memory>
#include <span>

#include "kernels/cpu/box_program.h"
#include "kernels/cpu/op_data.h"
#include "kernels/cpu/states.h"

namespace poolserve::cpu {

// Ranks come out as positions in the whole group. Returns the program that it used.
std::shared_ptr<const BoxProgram> FoldBox(const OpData& data, const Box& box,
                                          const StateLayout& layout, std::byte* states,
                                          Arena& arena);

// Combines states of one layout, in their order. With no parts it gives identities.
void MergeStates(const Recipe& recipe, const StateLayout& layout,
                 std::span<const std::byte* const> parts, std::byte* states);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_BOX_FOLD_H_
