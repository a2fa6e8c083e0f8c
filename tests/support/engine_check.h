// Runs cases through an engine, on any backend, and holds the results to the oracle.

#ifndef POOLSERVE_TESTS_SUPPORT_ENGINE_CHECK_H_
#define POOLSERVE_TESTS_SUPPORT_ENGINE_CHECK_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "tests/support/random_case.h"

namespace poolserve::test {

std::unique_ptr<Engine> MakeEngine(std::unique_ptr<Backend> backend,
                                   const EngineOptions& options = {});

// One pipeline, "y". The request points into `test_case`.
absl::StatusOr<Request> MakeRequest(const Case& test_case);

HostTensor Copy(const Output& output);
absl::StatusOr<HostTensor> RunCase(Engine& engine, const Case& test_case);

// An engine whose first backend is under test.
struct Subject {
  std::string name;
  std::shared_ptr<Engine> engine;
};

struct RandomCheckOptions {
  int64_t cases = 1000;
  CaseOptions case_options;
  // Whether the backend may decline a case even when it is free to choose the algorithm.
  bool may_decline = false;
};

// Runs random cases on each subject, with the algorithm left free and with each one forced, on
// guarded inputs both whole and split. Chains are checked step by step. Returns a report for each
// failed case, and for each algorithm that never ran. A crash prints the case as well.
//
// POOLSERVE_TEST_SEED sets the first seed, and POOLSERVE_TEST_CASES the number of cases.
std::vector<std::string> CheckRandomCases(const std::vector<Subject>& subjects,
                                          const RandomCheckOptions& options);

struct SeedRange {
  int64_t begin;
  int64_t end;
};

// `count` seeds from 1, unless the two variables above say otherwise.
SeedRange TestSeeds(int64_t count);

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_SUPPORT_ENGINE_CHECK_H_
