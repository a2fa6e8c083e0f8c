// Turns steps into ops: defaults filled in, layouts and ranks reduced to a few merged axes.

#ifndef POOLSERVE_ENGINE_LOWERING_H_
#define POOLSERVE_ENGINE_LOWERING_H_

#include <span>

#include "engine/program.h"
#include "engine/shape_inference.h"
#include "kernels/core/plan.h"

namespace poolserve {

// Every length must be known. The ops are in the order of the program's steps.
Plan Lower(const Program& program, std::span<const NamedType> inputs,
           const ResolvedProgram& resolved);

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_LOWERING_H_
