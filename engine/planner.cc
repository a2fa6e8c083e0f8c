#include "engine/planner.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "engine/algorithm_choice.h"
#include "engine/fingerprint.h"
#include "engine/lowering.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

absl::Status CheckLimit(double value, const char* what, int64_t limit, const char* flag) {
  if (value <= static_cast<double>(limit)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrFormat("the request has %.0f %s; the limit is %d (%s)", value, what, limit, flag));
}

bool IsOpenEnded(const Input& input) {
  return std::ranges::count(input.tensor.type.shape, kUnknownLength) > 0;
}

std::vector<NamedType> InputTypes(const Request& request) {
  std::vector<NamedType> types;
  for (const Input& input : request.inputs) types.push_back({input.name, input.tensor.type});
  return types;
}

absl::StatusOr<ResolvedProgram> ResolveWithinLimits(const Program& program,
                                                    std::span<const NamedType> inputs,
                                                    const Limits& limits) {
  const auto count = [](const auto& items) { return static_cast<double>(items.size()); };
  POOLSERVE_RETURN_IF_ERROR(CheckLimit(count(inputs), "inputs", limits.max_inputs, "--max-inputs"));
  POOLSERVE_RETURN_IF_ERROR(
      CheckLimit(count(program.pipelines()), "pipelines", limits.max_pipelines, "--max-pipelines"));
  for (const Pipeline& pipeline : program.pipelines()) {
    POOLSERVE_RETURN_IF_ERROR(CheckLimit(count(pipeline.steps), "steps in one pipeline",
                                         limits.max_steps, "--max-steps"));
  }
  return Resolve(program, inputs);
}

// Records the choices in `steps`, if given, which has one entry for each op.
absl::StatusOr<PreparedPlan> ChooseKernels(Plan plan, const Target& target, const Limits& limits,
                                           std::span<Explanation::StepChoice> steps) {
  PreparedPlan prepared{
      .plan = std::move(plan), .backend = &target.backend, .max_work = limits.max_work};
  const std::vector<Op>& ops = prepared.plan.ops;
  double result_bytes = 0;
  for (const Op& op : ops) {
    result_bytes += static_cast<double>(ByteSize(prepared.plan.values[op.result]));
  }
  POOLSERVE_RETURN_IF_ERROR(
      CheckLimit(result_bytes, "bytes of results", limits.max_output_bytes, "--max-output-bytes"));
  prepared.result_bytes = static_cast<int64_t>(result_bytes);
  const bool has_winners = target.winners.size() == ops.size();
  prepared.awaits_profile = target.policy.profile.value_or(false) && !has_winners;
  for (size_t i = 0; i < ops.size(); ++i) {
    POOLSERVE_ASSIGN_OR_RETURN(
        Candidate chosen,
        ChooseCandidate(ops[i], target.backend, target.policy, has_winners ? target.winners[i] : "",
                        steps.empty() ? nullptr : &steps[i].declined));
    if (!steps.empty()) {
      steps[i].algorithm = chosen.name;
      steps[i].workspace_bytes = chosen.kernel->workspace_bytes();
    }
    prepared.cost += chosen.kernel->cost();
    prepared.kernels.push_back(std::move(chosen.kernel));
  }
  POOLSERVE_RETURN_IF_ERROR(CheckWork(prepared.cost, limits.max_work));
  return prepared;
}

std::string Key(const Request& request, const Backend& backend, const Policy& policy,
                bool skips_first_length) {
  std::string key;
  key.reserve(request.program->fingerprint().size() + 256);
  key = request.program->fingerprint();
  AddToFingerprint(key, backend.name(), policy.profile.value_or(false),
                   policy.reproducible.value_or(false), policy.max_workspace_bytes,
                   policy.algorithm);
  for (const Input& input : request.inputs) {
    const TensorType& type = input.tensor.type;
    const std::span<const int64_t> shape(type.shape);
    AddToFingerprint(key, input.name, type.dtype, type.quantization, shape.empty(),
                     shape.subspan(skips_first_length && !shape.empty() ? 1 : 0));
  }
  return key;
}

}  // namespace

std::string PlanKey(const Request& request, const Backend& backend, const Policy& policy) {
  return Key(request, backend, policy, false);
}

absl::StatusOr<std::shared_ptr<const PreparedPlan>> PreparePlan(const Request& request,
                                                                const Target& target,
                                                                const Limits& limits) {
  if (const auto input = std::ranges::find_if(request.inputs, IsOpenEnded);
      input != request.inputs.end()) {
    return InContext("input " + Quoted(input->name), CheckedByteSize(input->tensor.type).status());
  }
  const Program& program = *request.program;
  const std::vector<NamedType> inputs = InputTypes(request);
  POOLSERVE_ASSIGN_OR_RETURN(const ResolvedProgram resolved,
                             ResolveWithinLimits(program, inputs, limits));
  POOLSERVE_ASSIGN_OR_RETURN(PreparedPlan prepared,
                             ChooseKernels(Lower(program, inputs, resolved), target, limits, {}));
  prepared.batch_key =
      Key(request, target.backend, target.policy, prepared.plan.samples_are_independent);
  return std::make_shared<const PreparedPlan>(std::move(prepared));
}

bool HasUnknownLength(const Request& request) {
  return std::ranges::any_of(request.inputs, IsOpenEnded);
}

absl::StatusOr<Explanation> ExplainPlan(const Request& request, const Target& target,
                                        const Limits& limits) {
  const Program& program = *request.program;
  const std::vector<NamedType> inputs = InputTypes(request);
  POOLSERVE_ASSIGN_OR_RETURN(const ResolvedProgram resolved,
                             ResolveWithinLimits(program, inputs, limits));
  Explanation explanation{.device = target.backend.name()};
  for (size_t i = 0; i < resolved.pipelines.size(); ++i) {
    const std::string& name = program.pipelines()[i].name;
    int position = 0;
    for (const ResolvedStep& step : resolved.pipelines[i]) {
      explanation.steps.push_back({.pipeline = name, .step = position++, .result = step.result});
    }
    explanation.outputs.push_back({name, resolved.pipelines[i].back().result});
  }
  if (HasUnknownLength(request)) return explanation;
  POOLSERVE_RETURN_IF_ERROR(
      ChooseKernels(Lower(program, inputs, resolved), target, limits, explanation.steps).status());
  return explanation;
}

absl::Status CheckWork(double cost, int64_t max_work) {
  return CheckLimit(cost, "elements to read and write", max_work, "--max-work");
}

}  // namespace poolserve
