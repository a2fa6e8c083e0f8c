// A request after validation and lowering: all that a backend needs to know, apart from the data.

#ifndef POOLSERVE_KERNELS_CORE_PLAN_H_
#define POOLSERVE_KERNELS_CORE_PLAN_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/core/axis.h"
#include "kernels/core/fn.h"
#include "kernels/core/tensor.h"

namespace poolserve {

// A position in Plan::values.
using ValueId = int;

// A mask or weights, lined up with the data: the flat position of an element, written in the mixed
// radix of `dims`, gives the position in the operand. Broadcast dims have a stride of 0.
struct Broadcast {
  struct Dim {
    int64_t size;
    int64_t stride;
  };

  ValueId value;
  DType dtype;
  absl::InlinedVector<Dim, 4> dims;  // Never empty.
};

// Where the groups of a Kind::kSegments axis come from.
struct Segments {
  ValueId bounds;
  bool bounds_are_spans = false;  // Otherwise they are offsets.
  // With indices, the op reads take(x, indices), and its axes describe that tensor.
  std::optional<ValueId> indices;
  int64_t table_rows = 0;  // The length of the axis in x itself.
};

// One step.
struct Op {
  std::string label;  // Names the step in error messages.
  Fn fn;

  ValueId x;
  DType x_dtype;
  // Set when the codes of x stand for float32 values. Ops that act on the codes leave it unset.
  std::optional<Quantization> dequantize;
  ValueId result;
  DType result_dtype;

  // Outermost first, with unit axes dropped and like neighbours merged. The first is always kept,
  // even if its size is 1, and holds the samples: no order of additions may depend on its size.
  absl::InlinedVector<Axis, 4> axes;

  std::optional<Broadcast> mask;
  std::optional<Broadcast> weights;
  std::optional<Segments> segments;

  // Gives each element of a group divided by max(fn(group), eps), in place of fn(group).
  bool normalize = false;
  bool skip_nan = false;
  bool last_index = false;
  bool count_include_pad = false;
  // Integers in and out, with no weights: nothing may be rounded before the result is.
  bool exact = false;
  Rounding rounding = Rounding::kNearestEven;
  double p = 0;  // The exponent of every norm, and of power_mean.
  double eps = 0;
  double correction = 0;
  double pad_value = 0;    // What counted padding adds to a mean: the zero point, or 0.
  int64_t min_count = 1;   // A group with fewer elements gives empty_value. At least 1.
  double empty_value = 0;  // Still to be converted to result_dtype.

  // A bound on the number of taps in a group, padding included. Saturates at 2^62.
  int64_t MaxGroupSize() const {
    double taps = 1;
    for (const Axis& axis : axes) taps *= static_cast<double>(axis.kernel);
    return static_cast<int64_t>(std::min(taps, 0x1p62));
  }
};

struct Plan {
  struct Output {
    std::string name;
    ValueId value;
  };

  // The request's inputs in their order, then the result of each op.
  std::vector<TensorType> values;
  std::vector<std::string> input_names;
  std::vector<Op> ops;  // Each reads only inputs and earlier results.
  std::vector<Output> outputs;

  // No op groups axis 0, so requests that differ only in its length can run as one batch.
  bool samples_are_independent = false;
};

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CORE_PLAN_H_
