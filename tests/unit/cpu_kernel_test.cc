// Every CPU algorithm on every SIMD target, against the oracle.

#include "gtest/gtest.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/engine_check.h"

namespace poolserve::test {
namespace {

TEST(CpuKernels, AgreeWithTheOracle) {
  std::vector<Subject> subjects;
  for (const std::string& target : SupportedSimdTargets()) {
    const EngineOptions options{.threads = subjects.empty() ? 3 : 1};
    subjects.push_back({target, MakeEngine(MakeCpuBackend(target).value(), options)});
  }
  ASSERT_FALSE(subjects.empty());
  for (const std::string& report : CheckRandomCases(subjects, {.cases = 3000})) {
    ADD_FAILURE() << report;
  }
}

}  // namespace
}  // namespace poolserve::test
