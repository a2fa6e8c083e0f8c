// Valid random requests over every function, geometry, dtype and option.

#ifndef POOLSERVE_TESTS_SUPPORT_RANDOM_CASE_H_
#define POOLSERVE_TESTS_SUPPORT_RANDOM_CASE_H_

#include <cstdint>
#include <vector>

#include "tests/support/test_case.h"

namespace poolserve::test {

struct CaseOptions {
  std::vector<DType> dtypes;  // Of x. Empty means all.
  // Kernels change method with size, so a few cases come near this. Most are far smaller.
  int64_t max_elements = 400'000;
  // Adds what few requests have: windows of up to 2^40 taps, pools over up to 8 axes, extreme
  // exponents, outliers, and weights that span many orders of magnitude.
  bool extreme = false;
};

// The same seed and options give the same case. Its only possible failure is OUT_OF_RANGE.
Case RandomCase(uint64_t seed, const CaseOptions& options = {});

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_SUPPORT_RANDOM_CASE_H_
