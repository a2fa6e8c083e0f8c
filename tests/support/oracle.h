// What a step must give, computed naively from docs/steps.md. It shares no logic with the engine.

#ifndef POOLSERVE_TESTS_SUPPORT_ORACLE_H_
#define POOLSERVE_TESTS_SUPPORT_ORACLE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/step.h"
#include "tests/support/fold.h"
#include "tests/support/host_tensor.h"

namespace poolserve::test {

struct Expected {
  TensorType type;
  std::vector<Answer> elements;  // Already rounded to the dtype.
};

// Refuses wrong geometry, operands and positions, and exact results that leave int64. It does not
// check that the options suit the function. Time and memory grow with the number of real taps
// and of results, so the caller must bound them.
absl::StatusOr<Expected> Evaluate(const Step& step, const HostTensor& x, const Inputs& inputs);

// Without its shape.
TensorType ResultType(const Step& step, const TensorType& x);

// Describes the first wrong element, or is empty.
std::string Mismatch(const Expected& expected, const HostTensor& got);

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_SUPPORT_ORACLE_H_
