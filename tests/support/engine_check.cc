#include "tests/support/engine_check.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <map>
#include <optional>

#include "absl/strings/str_cat.h"
#include "kernels/core/status_macros.h"
#include "tests/support/guarded_memory.h"
#include "tests/support/oracle.h"

namespace poolserve::test {
namespace {

constexpr size_t kMaxReports = 12;

// Prints `text` if a guard page is hit, then lets the fault happen again under the old handler.
class CrashNote {
 public:
  CrashNote() {
    struct sigaction action = {};
    action.sa_handler = [](int) {
      [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
      sigaction(SIGSEGV, &previous_, nullptr);
    };
    sigaction(SIGSEGV, &action, &previous_);
  }
  ~CrashNote() { sigaction(SIGSEGV, &previous_, nullptr); }

  static inline std::string text;

 private:
  static inline struct sigaction previous_;
};

class CaseChecker {
 public:
  CaseChecker(int64_t seed, const CaseOptions& options)
      : case_(RandomCase(seed, options)),
        description_(absl::StrCat(Describe(case_), "  rerun with POOLSERVE_TEST_SEED=", seed,
                                  " POOLSERVE_TEST_CASES=1\n")),
        random_(~seed),
        whole_(case_.inputs, false, random_),
        split_(case_.inputs, true, random_),
        expected_(case_.steps.size()) {}

  // FAILED_PRECONDITION if the algorithm declines, and INTERNAL with a report if it is wrong.
  absl::Status Check(const Subject& subject, const std::string& algorithm) {
    const std::string where =
        absl::StrCat(subject.name, ", algorithm ", algorithm.empty() ? "free" : algorithm);
    CrashNote::text = absl::StrCat("\nCRASH on ", where, "\n", description_);
    const Placement placement{subject.engine->backends()[0]->name(), {.algorithm = algorithm}};
    absl::StatusOr<HostTensor> value = case_.inputs.at("x");
    for (size_t step = 0; step < case_.steps.size(); ++step) {
      value = CheckStep(*subject.engine, placement, step, *value);
      if (absl::IsOutOfRange(value.status())) break;
      if (absl::IsFailedPrecondition(value.status()) && step > 0 && !algorithm.empty()) break;
      if (!value.ok()) {
        return {value.status().code(), absl::StrCat(where, ", step ", step, ": ",
                                                    value.status().message(), "\n", description_)};
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Cached {
    std::optional<HostTensor> x;
    absl::StatusOr<Expected> result;
  };

  // Runs the chain up to `step`, whose input the engine has already given as `x`.
  absl::StatusOr<HostTensor> CheckStep(Engine& engine, const Placement& placement, size_t step,
                                       const HostTensor& x) {
    Cached& cached = expected_[step];
    if (!cached.x || (step > 0 && *cached.x != x)) {
      cached = {x, Evaluate(case_.steps[step], x, case_.inputs)};
    }
    const absl::StatusOr<Expected>& expected = cached.result;

    absl::StatusOr<HostTensor> got = Run(engine, placement, step, whole_);
    if (absl::IsFailedPrecondition(got.status())) return got;
    if (got.status().code() != expected.status().code()) {
      return absl::InternalError(absl::StrCat("the status is ", got.status().ToString(),
                                              " but should be ", expected.status().ToString()));
    }
    if (!got.ok()) return got;
    if (const std::string mismatch = Mismatch(*expected, *got); !mismatch.empty()) {
      return absl::InternalError(mismatch);
    }
    const absl::StatusOr<HostTensor> again = Run(engine, placement, step, split_);
    if (again != got) {
      return absl::InternalError(
          absl::StrCat("split inputs give other bits; ",
                       again.ok() ? Mismatch(*expected, *again) : again.status().ToString()));
    }
    return got;
  }

  absl::StatusOr<HostTensor> Run(Engine& engine, const Placement& placement, size_t last_step,
                                 const GuardedInputs& inputs) {
    std::vector<Step> steps = case_.steps;
    steps.resize(last_step + 1);
    Request request{.placement = placement};
    POOLSERVE_ASSIGN_OR_RETURN(request.program, Program::Create({{"y", steps}}));
    // An input's name ends in the number of the step that reads it.
    for (const Input& input : inputs.inputs()) {
      if (input.name == "x" || input.name.back() - '0' <= static_cast<int>(last_step)) {
        request.inputs.push_back(input);
      }
    }
    if (!placement.policy.algorithm.empty() && &inputs == &whole_) {
      // Most algorithms decline, and asking is cheaper than preparing memory for the result.
      absl::Status status = engine.Explain(request).status();
      if (absl::IsFailedPrecondition(status)) return status;
    }
    const absl::StatusOr<Expected>& expected = expected_[last_step].result;
    std::optional<GuardedBytes> output;
    if (expected.ok()) {
      output.emplace(ByteSize(expected->type), /*touches_end=*/&inputs == &whole_);
      request.destinations = {{"y", output->bytes()}};
    }
    POOLSERVE_ASSIGN_OR_RETURN(const Response response, engine.Run(request));
    if (output && !output->SlackIsIntact()) return absl::DataLossError("wrote outside the output");
    return Copy(response.outputs.at(0));
  }

  const Case case_;
  const std::string description_;
  Random random_;
  const GuardedInputs whole_;
  const GuardedInputs split_;
  std::vector<Cached> expected_;
};

std::vector<std::string> AlgorithmChoices(const Subject& subject) {
  std::vector<std::string> names = {""};
  for (const Algorithm& algorithm : subject.engine->backends()[0]->algorithms()) {
    names.push_back(algorithm.name);
  }
  return names;
}

using RunCounts = std::map<std::string, int64_t>;

// Stops at the case's first failure, since the rest tend to repeat it.
absl::Status CheckEverywhere(int64_t seed, const std::vector<Subject>& subjects,
                             const RandomCheckOptions& options, RunCounts& runs) {
  CaseChecker checker(seed, options.case_options);
  for (const Subject& subject : subjects) {
    for (const std::string& algorithm : AlgorithmChoices(subject)) {
      absl::Status status = checker.Check(subject, algorithm);
      const bool declined = absl::IsFailedPrecondition(status);
      runs[absl::StrCat(subject.name, " ", algorithm)] += declined ? 0 : 1;
      if (declined ? algorithm.empty() && !options.may_decline : !status.ok()) return status;
    }
  }
  return absl::OkStatus();
}

int64_t FromEnvironment(const char* name, int64_t fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoll(text) : fallback;
}

}  // namespace

std::unique_ptr<Engine> MakeEngine(std::unique_ptr<Backend> backend, const EngineOptions& options) {
  std::vector<std::unique_ptr<Backend>> backends;
  backends.push_back(std::move(backend));
  return std::make_unique<Engine>(options, std::move(backends));
}

absl::StatusOr<Request> MakeRequest(const Case& test_case) {
  Request request;
  POOLSERVE_ASSIGN_OR_RETURN(request.program, Program::Create({{"y", test_case.steps}}));
  for (const auto& [name, tensor] : test_case.inputs) {
    request.inputs.push_back({name, tensor.View()});
  }
  return request;
}

HostTensor Copy(const Output& output) {
  return {output.type, {output.data.begin(), output.data.end()}};
}

absl::StatusOr<HostTensor> RunCase(Engine& engine, const Case& test_case) {
  POOLSERVE_ASSIGN_OR_RETURN(const Request request, MakeRequest(test_case));
  POOLSERVE_ASSIGN_OR_RETURN(const Response response, engine.Run(request));
  return Copy(response.outputs.at(0));
}

SeedRange TestSeeds(int64_t count) {
  const int64_t begin = FromEnvironment("POOLSERVE_TEST_SEED", 1);
  return {begin, begin + FromEnvironment("POOLSERVE_TEST_CASES", count)};
}

std::vector<std::string> CheckRandomCases(const std::vector<Subject>& subjects,
                                          const RandomCheckOptions& options) {
  const CrashNote crash_note;
  std::vector<std::string> reports;
  RunCounts runs;
  const SeedRange seeds = TestSeeds(options.cases);
  for (int64_t seed = seeds.begin; seed < seeds.end; ++seed) {
    const absl::Status status = CheckEverywhere(seed, subjects, options, runs);
    if (!status.ok()) reports.emplace_back(status.message());
    if (reports.size() == kMaxReports) return reports;
  }
  if (seeds.end - seeds.begin < options.cases) return reports;
  for (const auto& [name, count] : runs) {
    if (count == 0) reports.push_back(absl::StrCat(name, " declined every case"));
  }
  return reports;
}

}  // namespace poolserve::test
