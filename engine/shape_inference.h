// The type of each step's result, worked out without data.

#ifndef POOLSERVE_ENGINE_SHAPE_INFERENCE_H_
#define POOLSERVE_ENGINE_SHAPE_INFERENCE_H_

#include <bitset>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/program.h"
#include "kernels/core/axis.h"
#include "kernels/core/tensor.h"

namespace poolserve {

struct NamedType {
  std::string name;
  TensorType type;
};

// A step applied to a type.
struct ResolvedStep {
  TensorType result;
  // One for each axis of the step's data, which is take(x, indices) if it has indices. Unknown
  // lengths leave an axis meaningless.
  absl::InlinedVector<Axis, kMaxRank> axes;
  std::bitset<kMaxRank> grouped;
  bool dequantizes = false;

  // Positions among the inputs.
  std::optional<int> mask;
  std::optional<int> weights;
  std::optional<int> segment_bounds;
  std::optional<int> segment_indices;
};

struct ResolvedProgram {
  int x = 0;                                         // Its position among the inputs.
  std::vector<std::vector<ResolvedStep>> pipelines;  // Laid out as the program is.
};

// Takes unknown lengths as InferOutputs does.
absl::StatusOr<ResolvedProgram> Resolve(const Program& program, std::span<const NamedType> inputs);

// One output for each pipeline. An input's length may be kUnknownLength; so is then every length
// that depends on it, and checks that need it are left for later.
absl::StatusOr<std::vector<NamedType>> InferOutputs(const Program& program,
                                                    std::span<const NamedType> inputs);

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_SHAPE_INFERENCE_H_
