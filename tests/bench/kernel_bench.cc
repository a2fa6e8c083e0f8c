// Times workloads through Engine::Run, each beside a streaming pass.

#include <algorithm>
#include <cmath>
#include <exception>
#include <limits>
#include <optional>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "benchmark/benchmark.h"
#include "tests/bench/trial.h"

ABSL_FLAG(std::string, workloads, POOLSERVE_WORKLOADS,
          "A file with one JSON workload on each line");
ABSL_FLAG(std::vector<std::string>, filter, {""}, "Parts of workloads' names, with commas between");
ABSL_FLAG(int, threads, 1, "Threads for the engine and for the streaming pass");
ABSL_FLAG(std::string, simd, "", "The engine's SIMD target; by default the best");
ABSL_FLAG(std::string, algorithm, "", "An algorithm to force");
ABSL_FLAG(bool, quick, false, "Print one line for each workload, in place of Google Benchmark");

namespace poolserve::test {
namespace {

// So little data that its time is the engine's own overhead.
const Workload kTinyRequest{
    "tiny_request", {DType::kFloat32, {1, 16}}, {{.fn = Fn::kSum, .geometry = Reduce{{1}}}}};

// Prints the lowest median of interleaved rounds, and returns its ratio to the streaming pass.
double PrintLine(const Workload& workload, const TrialOptions& options) {
  Trial trial(workload, options);
  double engine = std::numeric_limits<double>::infinity();
  double stream = engine;
  for (int round = 0; round < 5; ++round) {
    engine = std::min(engine, MedianMicroseconds([&] { trial.RunEngine(); }, 0.012));
    stream = std::min(stream, MedianMicroseconds([&] { trial.RunStream(); }, 0.008));
  }
  absl::PrintF("%-24s %-24s %10.2f %10.2f %7.2f\n", workload.name, trial.Algorithms(), engine,
               stream, engine / stream);
  std::fflush(stdout);
  return engine / stream;
}

void PrintTable(const std::vector<Workload>& workloads, const TrialOptions& options) {
  absl::PrintF("%-24s %-24s %10s %10s %7s\n", "workload", "algorithm", "us", "stream us", "ratio");
  double log_sum = 0;
  int count = 0;
  for (const Workload& workload : workloads) {
    try {
      const double ratio = PrintLine(workload, options);
      if (workload.name == kTinyRequest.name) continue;
      log_sum += std::log(ratio);
      ++count;
    } catch (const absl::BadStatusOrAccess& refusal) {
      absl::PrintF("%-24s %s\n", workload.name, refusal.status().ToString());
    }
  }
  if (count > 0) absl::PrintF("geometric mean of %d: %.2f\n", count, std::exp(log_sum / count));
}

void RunGoogleBenchmarks(const std::vector<Workload>& workloads, const TrialOptions& options) {
  // One trial at a time is kept, since all the inputs together would be large.
  std::optional<Trial> trial;
  const Workload* loaded = nullptr;
  const auto measure = [&](benchmark::State& state, const Workload* workload, bool stream) {
    try {
      if (loaded != workload || !trial) trial.emplace(*workload, options);
    } catch (const absl::BadStatusOrAccess& refusal) {
      state.SkipWithError(refusal.status().ToString().c_str());
      return;
    }
    loaded = workload;
    for ([[maybe_unused]] const auto iteration : state) {
      stream ? trial->RunStream() : static_cast<void>(trial->RunEngine());
    }
    state.SetBytesProcessed(state.iterations() * ByteSize(workload->x));
    if (!stream) state.SetLabel(trial->Algorithms());
  };
  for (const Workload& workload : workloads) {
    for (const bool stream : {false, true}) {
      const std::string name = workload.name + (stream ? "/stream" : "/poolserve");
      benchmark::RegisterBenchmark(name.c_str(), measure, &workload, stream)
          ->UseRealTime()
          ->Unit(benchmark::kMicrosecond);
    }
  }
  benchmark::RunSpecifiedBenchmarks();
}

void Run() {
  std::vector<Workload> workloads = ReadWorkloads(absl::GetFlag(FLAGS_workloads));
  workloads.push_back(kTinyRequest);
  std::erase_if(workloads, [](const Workload& workload) {
    return std::ranges::none_of(absl::GetFlag(FLAGS_filter), [&](const std::string& part) {
      return absl::StrContains(workload.name, part);
    });
  });
  const TrialOptions options{absl::GetFlag(FLAGS_threads), absl::GetFlag(FLAGS_simd),
                             absl::GetFlag(FLAGS_algorithm)};
  (absl::GetFlag(FLAGS_quick) ? PrintTable : RunGoogleBenchmarks)(workloads, options);
}

}  // namespace
}  // namespace poolserve::test

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  absl::ParseCommandLine(argc, argv);
  try {
    poolserve::test::Run();
  } catch (const std::exception& error) {
    absl::FPrintF(stderr, "kernel_bench: %s\n", error.what());
    return 1;
  }
}
