#include "engine/algorithm_choice.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

// Every algorithm gives such an op the same bits. A float's maximum is not one: it may be either
// of two zeros.
bool HasOneRightAnswer(const Op& op) {
  const bool picks = op.fn == Fn::kFirst || op.fn == Fn::kLast;
  return !GivesValue(op.fn) || op.exact || picks || (IsSelection(op.fn) && !IsFloat(op.x_dtype));
}

// What the policy has against a kernel, or nothing. `is_default` marks the heuristic's choice when
// nothing is filtered.
std::string Objection(const Op& op, const Kernel& kernel, bool is_default, const Policy& policy) {
  if (policy.max_workspace_bytes && kernel.workspace_bytes() > *policy.max_workspace_bytes) {
    return absl::StrCat("it needs ", kernel.workspace_bytes(),
                        " bytes of workspace, and the limit is ", *policy.max_workspace_bytes);
  }
  if (policy.reproducible.value_or(false) && !is_default && !HasOneRightAnswer(op)) {
    return "the policy is reproducible, and its bits may differ from the heuristic's";
  }
  return "";
}

struct Survey {
  std::vector<Candidate> allowed;  // The heuristic's choice first.
  std::vector<Explanation::Declined> refused;
};

absl::Status NoCandidate(const Op& op, const Backend& backend, const Policy& policy,
                         const Survey& survey) {
  if (survey.refused.empty()) {
    const auto name = [](std::string* out, const Algorithm& algorithm) { *out += algorithm.name; };
    return absl::FailedPreconditionError(
        absl::StrCat(backend.name(), " has no algorithm ", Quoted(policy.algorithm), "; it has ",
                     absl::StrJoin(backend.algorithms(), ", ", name)));
  }
  const bool alike = std::ranges::all_of(survey.refused, [&](const auto& refusal) {
    return refusal.reason == survey.refused[0].reason;
  });
  const auto reason = [](std::string* out, const Explanation::Declined& refusal) {
    absl::StrAppend(out, refusal.algorithm, ": ", refusal.reason);
  };
  return absl::FailedPreconditionError(
      absl::StrCat(op.label, " cannot run on ", backend.name(), ": ",
                   alike ? survey.refused[0].reason : absl::StrJoin(survey.refused, "; ", reason)));
}

// The heuristic takes the first algorithm with no drawback, or else the last that is allowed.
absl::StatusOr<Survey> SurveyAlgorithms(const Op& op, const Backend& backend, const Policy& policy,
                                        bool stop_at_choice) {
  Survey survey;
  bool has_default = false;
  bool has_choice = false;
  for (const Algorithm& algorithm : backend.algorithms()) {
    if (has_choice && stop_at_choice) break;
    absl::StatusOr<std::unique_ptr<const Kernel>> kernel = algorithm.prepare(op);
    const bool is_sound = kernel.ok() && (*kernel)->drawback().empty();
    const bool is_default = is_sound && !has_default;
    has_default |= is_sound;
    if (!policy.algorithm.empty() && algorithm.name != policy.algorithm) continue;
    const std::string objection = kernel.ok() ? Objection(op, **kernel, is_default, policy)
                                              : std::string(kernel.status().message());
    if (!objection.empty()) {
      survey.refused.push_back({backend.name(), algorithm.name, objection});
      continue;
    }
    survey.allowed.insert(has_choice ? survey.allowed.end() : survey.allowed.begin(),
                          {algorithm.name, *std::move(kernel)});
    has_choice |= is_sound;
  }
  if (survey.allowed.empty()) return NoCandidate(op, backend, policy, survey);
  return survey;
}

void AddVariants(std::vector<Candidate>& candidates) {
  for (size_t i = 0, algorithms = candidates.size(); i < algorithms; ++i) {
    for (Kernel::Variant& variant : candidates[i].kernel->Variants()) {
      candidates.push_back({candidates[i].name + "/" + variant.name, std::move(variant.kernel)});
    }
  }
}

}  // namespace

absl::StatusOr<std::vector<Candidate>> ListCandidates(const Op& op, const Backend& backend,
                                                      const Policy& policy) {
  POOLSERVE_ASSIGN_OR_RETURN(Survey survey, SurveyAlgorithms(op, backend, policy, false));
  AddVariants(survey.allowed);
  return std::move(survey.allowed);
}

absl::StatusOr<Candidate> ChooseCandidate(const Op& op, const Backend& backend,
                                          const Policy& policy, const std::string& winner,
                                          std::vector<Explanation::Declined>* declined) {
  const bool stop_at_choice = winner.empty() && declined == nullptr;
  POOLSERVE_ASSIGN_OR_RETURN(Survey survey, SurveyAlgorithms(op, backend, policy, stop_at_choice));
  std::vector<Candidate>& allowed = survey.allowed;
  if (!winner.empty()) AddVariants(allowed);
  const auto profiled = std::ranges::find(allowed, winner, &Candidate::name);
  Candidate& chosen = profiled != allowed.end() ? *profiled : allowed.front();
  if (declined != nullptr) {
    *declined = std::move(survey.refused);
    for (const Candidate& other : allowed) {
      if (&other == &chosen) continue;
      std::string reason =
          profiled != allowed.end() ? "it was no faster when profiled" : other.kernel->drawback();
      if (reason.empty()) reason = chosen.name + " comes first in the order of preference";
      declined->push_back({backend.name(), other.name, std::move(reason)});
    }
  }
  return std::move(chosen);
}

}  // namespace poolserve
