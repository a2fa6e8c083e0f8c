#include "engine/plan_source.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/profiler.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

constexpr int64_t kMostTunings = 4096;
constexpr int64_t kMostStoredBytes = 16 << 20;

}  // namespace

PlanSource::PlanSource(const EngineOptions& options)
    : options_(options),
      plans_(options.max_cached_plans),
      tunings_(kMostTunings),
      stored_tunings_(options.cache_root, "tunings", kMostStoredBytes, options.log) {}

absl::StatusOr<std::shared_ptr<const PreparedPlan>> PlanSource::Find(const Request& request,
                                                                     Backend& backend) {
  if (auto cached = plans_.Find(PlanKey(request, backend, PolicyOf(request)))) return cached;
  return Prepare(request, backend, FindWinners(request, backend));
}

absl::StatusOr<std::shared_ptr<const PreparedPlan>> PlanSource::Tune(const Request& request,
                                                                     Device& device,
                                                                     const PreparedPlan& untuned) {
  // Another process may have stored them since the plan was made.
  Winners winners = FindWinners(request, device.backend());
  if (winners.size() != untuned.plan.ops.size()) {
    POOLSERVE_ASSIGN_OR_RETURN(winners, Profile(device, request, untuned, PolicyOf(request)));
    const std::string key = TuningKey(request, device.backend());
    stored_tunings_.Store(key, absl::StrJoin(winners, " "));
    tunings_.Put(key, std::make_shared<const Winners>(winners));
  }
  return Prepare(request, device.backend(), winners);
}

absl::StatusOr<Explanation> PlanSource::Explain(const Request& request, Backend& backend) {
  return ExplainPlan(request, {backend, PolicyOf(request), FindWinners(request, backend)},
                     options_.limits);
}

void PlanSource::Report(EngineStats& stats) const {
  stats.plans = plans_.stats();
  stats.tunings = tunings_.stats();
}

Policy PlanSource::PolicyOf(const Request& request) const {
  Policy policy = request.placement.policy;
  if (!policy.profile) policy.profile = options_.policy.profile;
  if (!policy.reproducible) policy.reproducible = options_.policy.reproducible;
  if (!policy.max_workspace_bytes) policy.max_workspace_bytes = options_.policy.max_workspace_bytes;
  if (policy.algorithm.empty()) policy.algorithm = options_.policy.algorithm;
  return policy;
}

std::string PlanSource::TuningKey(const Request& request, const Backend& backend) const {
  // The order of the inputs changes a plan, but not its winners.
  Request sorted{request.program, request.inputs};
  std::ranges::sort(sorted.inputs, {}, &Input::name);
  return absl::StrCat(backend.description(), "\n", PlanKey(sorted, backend, PolicyOf(request)));
}

PlanSource::Winners PlanSource::FindWinners(const Request& request, const Backend& backend) {
  if (!PolicyOf(request).profile.value_or(false)) return {};
  std::string key = TuningKey(request, backend);
  if (const auto known = tunings_.Find(key)) return *known;
  const std::optional<std::string> stored = stored_tunings_.Load(key);
  if (!stored) return {};
  Winners winners = absl::StrSplit(*stored, ' ');
  tunings_.Put(std::move(key), std::make_shared<const Winners>(winners));
  return winners;
}

absl::StatusOr<std::shared_ptr<const PreparedPlan>> PlanSource::Prepare(const Request& request,
                                                                        Backend& backend,
                                                                        const Winners& winners) {
  const Policy policy = PolicyOf(request);
  POOLSERVE_ASSIGN_OR_RETURN(std::shared_ptr<const PreparedPlan> prepared,
                             PreparePlan(request, {backend, policy, winners}, options_.limits));
  plans_.Put(PlanKey(request, backend, policy), prepared);
  return prepared;
}

}  // namespace poolserve
