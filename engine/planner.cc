#include "engine/planner.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/lowering.h"
#include "engine/plan_cache.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

absl::Status CheckLimit(double value, const char* what, int64_t limit, const char* flag) {
  if (value <= static_cast<double>(limit)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrFormat("the request has %.0f %s; the limit is %d (%s)", value, what, limit, flag));
}

bool HasUnknownLength(const NamedType& input) {
  return std::ranges::count(input.type.shape, kUnknownLength) > 0;
}

// The first algorithm that applies, or the one that is named.
absl::StatusOr<std::unique_ptr<const Kernel>> ChooseKernel(const Op& op, const Backend& backend,
                                                           const std::string& wanted,
                                                           Explanation::StepChoice& choice) {
  std::vector<std::string> reasons;
  for (const Algorithm& algorithm : backend.algorithms()) {
    if (!wanted.empty() && algorithm.name != wanted) continue;
    absl::StatusOr<std::unique_ptr<const Kernel>> kernel = algorithm.prepare(op);
    if (kernel.ok()) {
      choice.algorithm = algorithm.name;
      choice.workspace_bytes = (*kernel)->workspace_bytes();
      return kernel;
    }
    const std::string reason(kernel.status().message());
    choice.declined.push_back({backend.name(), algorithm.name, reason});
    reasons.push_back(absl::StrCat(algorithm.name, ": ", reason));
  }
  if (!reasons.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(op.label, " cannot run on ", backend.name(),
                                                      ": ", absl::StrJoin(reasons, "; ")));
  }
  std::vector<std::string> names;
  for (const Algorithm& algorithm : backend.algorithms()) names.push_back(algorithm.name);
  return absl::FailedPreconditionError(absl::StrCat(backend.name(), " has no algorithm ",
                                                    Quoted(wanted), "; it has ",
                                                    absl::StrJoin(names, ", ")));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const PreparedPlan>> Planner::Prepare(
    const Program& program, std::span<const NamedType> inputs, const Placement& placement) const {
  if (const auto input = std::ranges::find_if(inputs, HasUnknownLength); input != inputs.end()) {
    return InContext("input " + Quoted(input->name), CheckedByteSize(input->type).status());
  }
  POOLSERVE_ASSIGN_OR_RETURN(const ResolvedProgram resolved, ResolveWithinLimits(program, inputs));
  POOLSERVE_ASSIGN_OR_RETURN(PreparedPlan prepared,
                             Place(Lower(program, inputs, resolved), placement, {}));
  StartPlanKey(program, placement, prepared.batch_key);
  for (NamedType input : inputs) {
    if (prepared.plan.samples_are_independent && !input.type.shape.empty()) {
      input.type.shape[0] = kUnknownLength;
    }
    AddToPlanKey(input.name, input.type, prepared.batch_key);
  }
  return std::make_shared<const PreparedPlan>(std::move(prepared));
}

absl::StatusOr<Explanation> Planner::Explain(const Program& program,
                                             std::span<const NamedType> inputs,
                                             const Placement& placement) const {
  POOLSERVE_ASSIGN_OR_RETURN(const ResolvedProgram resolved, ResolveWithinLimits(program, inputs));
  Explanation explanation;
  for (size_t i = 0; i < resolved.pipelines.size(); ++i) {
    const std::string& name = program.pipelines()[i].name;
    int position = 0;
    for (const ResolvedStep& step : resolved.pipelines[i]) {
      explanation.steps.push_back({.pipeline = name, .step = position++, .result = step.result});
    }
    explanation.outputs.push_back({name, resolved.pipelines[i].back().result});
  }
  if (std::ranges::any_of(inputs, HasUnknownLength)) {
    POOLSERVE_ASSIGN_OR_RETURN(const Backend* backend, FindBackend(placement.device));
    explanation.device = backend->name();
    return explanation;
  }
  POOLSERVE_ASSIGN_OR_RETURN(const PreparedPlan prepared,
                             Place(Lower(program, inputs, resolved), placement, explanation.steps));
  explanation.device = prepared.backend->name();
  return explanation;
}

absl::Status Planner::CheckWork(double cost) const {
  return CheckLimit(cost, "elements to read and write", limits_.max_work, "--max-work");
}

absl::StatusOr<ResolvedProgram> Planner::ResolveWithinLimits(
    const Program& program, std::span<const NamedType> inputs) const {
  const auto count = [](const auto& items) { return static_cast<double>(items.size()); };
  POOLSERVE_RETURN_IF_ERROR(
      CheckLimit(count(inputs), "inputs", limits_.max_inputs, "--max-inputs"));
  POOLSERVE_RETURN_IF_ERROR(CheckLimit(count(program.pipelines()), "pipelines",
                                       limits_.max_pipelines, "--max-pipelines"));
  for (const Pipeline& pipeline : program.pipelines()) {
    POOLSERVE_RETURN_IF_ERROR(CheckLimit(count(pipeline.steps), "steps in one pipeline",
                                         limits_.max_steps, "--max-steps"));
  }
  return Resolve(program, inputs);
}

absl::StatusOr<Backend*> Planner::FindBackend(const std::string& device) const {
  if (device.empty() || device == "auto") return backends_.front().get();
  std::vector<std::string> names = {"auto"};
  for (const auto& backend : backends_) {
    if (backend->name() == device) return backend.get();
    names.push_back(backend->name());
  }
  const bool well_formed = device == "opencl" || device.starts_with("opencl:");
  return absl::Status(
      well_formed ? absl::StatusCode::kFailedPrecondition : absl::StatusCode::kInvalidArgument,
      absl::StrCat("there is no device ", Quoted(device), "; use ", absl::StrJoin(names, ", ")));
}

absl::StatusOr<PreparedPlan> Planner::Place(Plan plan, const Placement& placement,
                                            std::span<Explanation::StepChoice> steps) const {
  PreparedPlan prepared{.plan = std::move(plan)};
  double result_bytes = 0;
  for (const Op& op : prepared.plan.ops) {
    result_bytes += static_cast<double>(ByteSize(prepared.plan.values[op.result]));
  }
  POOLSERVE_RETURN_IF_ERROR(
      CheckLimit(result_bytes, "bytes of results", limits_.max_output_bytes, "--max-output-bytes"));
  prepared.result_bytes = static_cast<int64_t>(result_bytes);
  POOLSERVE_ASSIGN_OR_RETURN(prepared.backend, FindBackend(placement.device));
  for (size_t i = 0; i < prepared.plan.ops.size(); ++i) {
    Explanation::StepChoice unreported;
    POOLSERVE_ASSIGN_OR_RETURN(
        auto kernel, ChooseKernel(prepared.plan.ops[i], *prepared.backend, placement.algorithm,
                                  steps.empty() ? unreported : steps[i]));
    prepared.cost += kernel->cost();
    prepared.kernels.push_back(std::move(kernel));
  }
  POOLSERVE_RETURN_IF_ERROR(CheckWork(prepared.cost));
  return prepared;
}

}  // namespace poolserve
