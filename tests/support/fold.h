// The oracle's arithmetic: what each function gives for one group, and how far off a result may be.

#ifndef POOLSERVE_TESTS_SUPPORT_FOLD_H_
#define POOLSERVE_TESTS_SUPPORT_FOLD_H_

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/step.h"
#include "tests/support/host_tensor.h"

namespace poolserve::test {

// The right answer, and the closed interval of answers that the accuracy promises allow.
struct Answer {
  static Answer Exactly(Real value) { return {value, value, value, std::isnan(value)}; }
  static Answer Near(Real value, Real error) {
    return std::isfinite(value) ? Answer{value, value - error, value + error} : Exactly(value);
  }
  // Nothing is promised, because a partial result may leave the accumulator's range.
  static Answer Unbounded(Real value) { return {value, -INFINITY, INFINITY, true}; }

  Real value;
  Real low;
  Real high;
  bool may_be_nan = false;
};

struct Element {
  Real value;
  Real weight;
  int64_t position;  // Flat over the grouped axes.
};

// The elements that take part, in row-major order.
struct Members {
  std::vector<Element> elements;
  int64_t padding = 0;  // As counted by count_include_pad.
  Real padding_value = 0;
};

struct Arithmetic {
  DType accumulator;  // float32 or float64.
  DType result;
  bool exact;  // Integers in and out, with no weights.
};

// For a group with elements. Gives nothing when its weights make it an empty one. An exact result
// that leaves int64 is some value that does so too.
std::optional<Answer> Fold(const Step& step, const Members& group, const Arithmetic& arithmetic);

// One answer for each element of the group of a normalize step.
std::vector<Answer> Normalized(const Step& step, const Members& group,
                               const Arithmetic& arithmetic);

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_SUPPORT_FOLD_H_
