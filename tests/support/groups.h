// The oracle's geometry: for each axis, which positions each output reads, listed one by one.

#ifndef POOLSERVE_TESTS_SUPPORT_GROUPS_H_
#define POOLSERVE_TESTS_SUPPORT_GROUPS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/step.h"
#include "tests/support/host_tensor.h"

namespace poolserve::test {

struct Taps {
  std::vector<int64_t> positions;
  int64_t padding = 0;  // Taps that fall on declared padding.
};

struct AxisGroups {
  bool grouped = false;
  int64_t size = 0;           // With indices, their number.
  std::vector<Taps> outputs;  // A kept axis has one tap for each.
  std::vector<int64_t> rows;  // With indices, the position in x that each position stands for.
};

// One entry for each axis of `shape`. A normalize step has one group, of the values that it keeps.
absl::StatusOr<std::vector<AxisGroups>> FindGroups(const Step& step, const Shape& shape,
                                                   const Inputs& inputs);

Shape ResultShape(const Step& step, const std::vector<AxisGroups>& axes);

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_SUPPORT_GROUPS_H_
