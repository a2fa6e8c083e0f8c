// Steps as users write them. docs/steps.md says what each field means.

#ifndef POOLSERVE_ENGINE_STEP_H_
#define POOLSERVE_ENGINE_STEP_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/core/dtype.h"
#include "kernels/core/fn.h"

namespace poolserve {

// An empty list, or an empty name, is a field that was not given.
using IntList = absl::InlinedVector<int64_t, 4>;

enum class AutoPad : uint8_t { kSameUpper, kSameLower };

struct Pool {
  IntList kernel;
  IntList strides;
  IntList dilations;
  IntList pads;
  std::optional<AutoPad> auto_pad;
  bool ceil_mode = false;
  bool count_include_pad = false;
  IntList output_size;
  IntList axes;
};

struct Reduce {
  IntList axes;
  bool keepdims = false;
};

struct Segment {
  int64_t axis = 0;
  std::string offsets;
  std::string spans;
  std::string indices;
};

struct Normalize {
  int64_t axis = -1;
  std::optional<int64_t> keep_first;
};

struct Step {
  Fn fn = Fn::kMax;
  std::variant<Pool, Reduce, Segment, Normalize> geometry;
  std::string mask;
  std::string weights;
  bool skip_nan = false;
  bool last_index = false;
  std::optional<DType> dtype;
  std::optional<Rounding> rounding;
  std::optional<double> fill;
  int64_t min_count = 0;
  std::optional<double> p;
  std::optional<double> eps;
  double correction = 0;
};

// Starts from the input called "x", and gives the output called `name`.
struct Pipeline {
  std::string name;
  std::vector<Step> steps;
};

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_STEP_H_
