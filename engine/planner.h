// From a program and input types to a plan with a kernel for each op, on a given device.

#ifndef POOLSERVE_ENGINE_PLANNER_H_
#define POOLSERVE_ENGINE_PLANNER_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "engine/request.h"
#include "kernels/core/backend.h"

namespace poolserve {

struct PreparedPlan {
  Plan plan;
  Backend* backend = nullptr;
  std::vector<std::unique_ptr<const Kernel>> kernels;  // One for each op.
  double cost = 0;
  int64_t max_work = INT64_MAX;  // The limit on the cost, which a request's data may raise.
  int64_t result_bytes = 0;      // Those between steps included.
  // Equal for plans that can run as one batch.
  std::string batch_key;
  // The policy is to profile, and the kernels are the heuristic's until that is done.
  bool awaits_profile = false;
};

// How to prepare a request.
struct Target {
  Backend& backend;
  const Policy& policy;
  std::span<const std::string> winners;  // From a profile: one for each op, or none.
};

// All that a plan depends on, apart from the winners.
std::string PlanKey(const Request& request, const Backend& backend, const Policy& policy);

absl::StatusOr<std::shared_ptr<const PreparedPlan>> PreparePlan(const Request& request,
                                                                const Target& target,
                                                                const Limits& limits);

bool HasUnknownLength(const Request& request);

// Gives only the shapes while a length is unknown.
absl::StatusOr<Explanation> ExplainPlan(const Request& request, const Target& target,
                                        const Limits& limits);

absl::Status CheckWork(double cost, int64_t max_work);

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_PLANNER_H_
