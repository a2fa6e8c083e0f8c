// From a program and input types to a plan with a device and a kernel for each op.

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
  int64_t result_bytes = 0;  // Those between steps included.
  // Equal for plans that can run as one batch.
  std::string batch_key;
};

// Thread-safe.
class Planner {
 public:
  Planner(const Limits& limits, std::span<const std::unique_ptr<Backend>> backends)
      : limits_(limits), backends_(backends) {}

  absl::StatusOr<std::shared_ptr<const PreparedPlan>> Prepare(const Program& program,
                                                              std::span<const NamedType> inputs,
                                                              const Placement& placement) const;
  absl::StatusOr<Explanation> Explain(const Program& program, std::span<const NamedType> inputs,
                                      const Placement& placement) const;

  absl::Status CheckWork(double cost) const;

 private:
  absl::StatusOr<ResolvedProgram> ResolveWithinLimits(const Program& program,
                                                      std::span<const NamedType> inputs) const;
  absl::StatusOr<Backend*> FindBackend(const std::string& device) const;
  // Records the choices in `steps`, if given, which has one entry for each op.
  absl::StatusOr<PreparedPlan> Place(Plan plan, const Placement& placement,
                                     std::span<Explanation::StepChoice> steps) const;

  const Limits limits_;
  const std::span<const std::unique_ptr<Backend>> backends_;
};

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_PLANNER_H_
