// The type of each step's result, worked out without data.

#ifndef POOLSERVE_ENGINE_SHAPE_INFERENCE_H_
#define POOLSERVE_ENGINE_SHAPE_INFERENCE_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/program.h"
#include "kernels/core/tensor.h"

namespace poolserve {

struct NamedType {
  std::string name;
  TensorType type;
};

// One output for each pipeline. An input's length may be kUnknownLength; so is then every length
// that depends on it, and checks that need it are left for later.
absl::StatusOr<std::vector<NamedType>> InferOutputs(const Program& program,
                                                    std::span<const NamedType> inputs);

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_SHAPE_INFERENCE_H_
