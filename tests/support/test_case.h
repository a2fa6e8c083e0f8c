// A pipeline with its inputs, and how to print one.

#ifndef POOLSERVE_TESTS_SUPPORT_TEST_CASE_H_
#define POOLSERVE_TESTS_SUPPORT_TEST_CASE_H_

#include <string>
#include <vector>

#include "engine/step.h"
#include "tests/support/host_tensor.h"

namespace poolserve::test {

struct Case {
  std::vector<Step> steps;
  Inputs inputs;
};

// The steps as JSON, then each input's type and first values.
std::string Describe(const Case& test_case);

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_SUPPORT_TEST_CASE_H_
