// Which of a backend's algorithms a policy allows for an op, and which of those to take.

#ifndef POOLSERVE_ENGINE_ALGORITHM_CHOICE_H_
#define POOLSERVE_ENGINE_ALGORITHM_CHOICE_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/request.h"
#include "kernels/core/backend.h"

namespace poolserve {

struct Candidate {
  std::string name;  // An algorithm, or "algorithm/variant".
  std::unique_ptr<const Kernel> kernel;
};

// All that the policy allows, variants included, with the heuristic's choice first. Fails with
// FAILED_PRECONDITION and each algorithm's reason if there is none.
absl::StatusOr<std::vector<Candidate>> ListCandidates(const Op& op, const Backend& backend,
                                                      const Policy& policy);

// The candidate called `winner`, if a profile has named one and it is allowed. Otherwise the
// heuristic's choice. `declined`, unless null, gets a reason for every other algorithm.
absl::StatusOr<Candidate> ChooseCandidate(const Op& op, const Backend& backend,
                                          const Policy& policy, const std::string& winner,
                                          std::vector<Explanation::Declined>* declined);

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_ALGORITHM_CHOICE_H_
