#include "engine/profiler.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/algorithm_choice.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

constexpr int kLeastRounds = 3;
constexpr int kMostRounds = 40;
constexpr double kSecondsForAnOp = 0.05;
// A candidate is not tried if it has this many times the heuristic's work, and is dropped once it
// has twice shown itself this many times slower than the best.
constexpr double kHopelessWork = 16;
constexpr double kHopelessTime = 2;
// A smaller gain is as likely to be noise, and is not worth a change of bits.
constexpr double kLeastGain = 1.05;

// A plan of one op. The result before it, if it reads that, becomes a last input.
std::shared_ptr<PreparedPlan> PlanOfOneOp(const PreparedPlan& whole, Op op) {
  auto single = std::make_shared<PreparedPlan>(
      PreparedPlan{.backend = whole.backend, .max_work = whole.max_work});
  single->batch_key = absl::StrCat(absl::Hex(single.get()));  // So that it runs alone.
  const std::vector<TensorType>& values = whole.plan.values;
  const auto inputs = static_cast<ValueId>(whole.plan.input_names.size());
  Plan& plan = single->plan;
  plan.values.assign(values.begin(), values.begin() + inputs);
  if (op.x >= inputs) plan.values.push_back(values[std::exchange(op.x, inputs)]);
  const auto result = static_cast<ValueId>(plan.values.size());
  plan.values.push_back(values[std::exchange(op.result, result)]);
  plan.ops = {std::move(op)};
  plan.outputs = {{"y", result}};
  single->result_bytes = ByteSize(plan.values.back());
  single->kernels.resize(1);
  return single;
}

class Contest {
 public:
  Contest(Device& device, const Request& request, std::shared_ptr<PreparedPlan> plan)
      : device_(device), request_(request), plan_(std::move(plan)) {}

  absl::StatusOr<std::string> FindWinner(const Policy& policy) {
    POOLSERVE_ASSIGN_OR_RETURN(std::vector<Candidate> candidates,
                               ListCandidates(plan_->plan.ops[0], device_.backend(), policy));
    const double most_work = std::min(kHopelessWork * candidates[0].kernel->cost(),
                                      static_cast<double>(plan_->max_work));
    for (Candidate& candidate : candidates) {
      if (!entrants_.empty() && candidate.kernel->cost() > most_work) continue;
      device_.backend().WarmUp(*candidate.kernel);
      entrants_.push_back({std::move(candidate)});
    }
    // Rounds interleave the candidates, so that a busy moment falls on all alike.
    for (int round = 0; round < kMostRounds; ++round) {
      const double best = Fastest().seconds;
      for (Entrant& entrant : entrants_) {
        if (round >= 2 && entrant.seconds > kHopelessTime * best) continue;
        POOLSERVE_RETURN_IF_ERROR(Time(entrant));
      }
      if (entrants_.size() == 1 || (round + 1 >= kLeastRounds && spent_ > kSecondsForAnOp)) break;
    }
    const bool gains = Fastest().seconds * kLeastGain < entrants_[0].seconds;
    return (gains ? Fastest() : entrants_[0]).candidate.name;
  }

  Output TakeResult() { return std::move(result_); }

 private:
  struct Entrant {
    Candidate candidate;
    double seconds = std::numeric_limits<double>::infinity();
  };

  const Entrant& Fastest() const {
    return *std::ranges::min_element(entrants_, {}, &Entrant::seconds);
  }

  absl::Status Time(Entrant& entrant) {
    result_ = {};  // Every run then writes to the same, warm, buffer.
    plan_->cost = entrant.candidate.kernel->cost();
    std::swap(plan_->kernels[0], entrant.candidate.kernel);
    absl::StatusOr<Response> response = device_.Run(request_, plan_);
    std::swap(plan_->kernels[0], entrant.candidate.kernel);
    POOLSERVE_RETURN_IF_ERROR(response.status());
    entrant.seconds = std::min(entrant.seconds, response->kernel_seconds);
    spent_ += std::chrono::duration<double>(response->compute_time).count();
    result_ = std::move(response->outputs[0]);
    return absl::OkStatus();
  }

  Device& device_;
  const Request& request_;
  const std::shared_ptr<PreparedPlan> plan_;
  std::vector<Entrant> entrants_;  // The heuristic's choice first.
  double spent_ = 0;
  Output result_;
};

}  // namespace

absl::StatusOr<std::vector<std::string>> Profile(Device& device, const Request& request,
                                                 const PreparedPlan& prepared,
                                                 const Policy& policy) {
  Request trial{
      .inputs = request.inputs, .deadline = request.deadline, .cancelled = request.cancelled};
  // For as long as this takes, every input is resident, and so is uploaded only once.
  std::vector<std::shared_ptr<const void>> owners;
  for (Input& input : trial.inputs) {
    if (input.owner.expired()) input.owner = owners.emplace_back(std::make_shared<char>());
  }
  std::vector<std::string> winners;
  std::shared_ptr<const Output> previous;
  for (const Op& op : prepared.plan.ops) {
    trial.inputs.resize(request.inputs.size());
    if (op.x >= std::ssize(request.inputs)) {
      trial.inputs.push_back({"", {previous->type, {previous->data}}, previous});
    }
    Contest contest(device, trial, PlanOfOneOp(prepared, op));
    POOLSERVE_ASSIGN_OR_RETURN(winners.emplace_back(), contest.FindWinner(policy));
    previous = std::make_shared<const Output>(contest.TakeResult());
  }
  return winners;
}

}  // namespace poolserve
