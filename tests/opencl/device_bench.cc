// Times workloads on one device, with their data resident, under the heuristic and after a profile.
// Prints a line of JSON for each, which gpu_bench.py makes into a table.

#include <algorithm>
#include <cmath>
#include <exception>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kernels/core/cache_folder.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/opencl/opencl_backend.h"
#include "tests/bench/workload.h"
#include "tests/support/engine_check.h"

ABSL_FLAG(std::string, workloads, "workloads.jsonl", "A file with one JSON workload on each line");
ABSL_FLAG(std::vector<std::string>, filter, {""}, "Parts of workloads' names, with commas between");
ABSL_FLAG(std::string, device, "opencl", "cpu, opencl or opencl:N");
ABSL_FLAG(int64_t, megabytes, 0, "Scale each workload's first axis to make x about this large");
ABSL_FLAG(int, rounds, 15, "Timed runs under each policy, of which the median counts");

namespace poolserve::test {
namespace {

std::unique_ptr<Engine> MakeAmpleEngine() {
  constexpr int64_t kAmple = int64_t{16} << 30;
  const LogSink log = [](const LogLine& line) {
    absl::FPrintF(stderr, "%s: %s: %s\n", line.event, line.subject, line.detail);
  };
  std::vector<std::unique_ptr<Backend>> backends;
  if (absl::GetFlag(FLAGS_device) != "cpu") {
    backends = MakeOpenClBackends(
        {.cache_root = DefaultCacheRoot(), .log = log, .specialize_at_once = true});
  }
  backends.insert(backends.begin(), MakeCpuBackend().value());
  return std::make_unique<Engine>(
      EngineOptions{
          .limits = {.max_output_bytes = kAmple}, .max_idle_buffer_bytes = kAmple, .log = log},
      std::move(backends));
}

// Loose, and on a sample of the elements: the tests hold the kernels to the stated accuracy.
bool Agree(const HostTensor& got, const HostTensor& want) {
  const Real tolerance = !IsFloat(want.type.dtype) ? 0 : SizeOf(want.type.dtype) == 2 ? 1e-2 : 1e-3;
  for (int64_t i = want.size() - 1, step = want.size() / 100'000 | 1; i >= 0; i -= step) {
    const bool near = std::abs(got.Get(i) - want.Get(i)) <= tolerance * (1 + std::abs(want.Get(i)));
    if (!near) return false;
  }
  return true;
}

struct Timing {
  Request request;
  std::vector<double> seconds;
};

std::string TimingJson(Engine& engine, Timing& timing) {
  std::ranges::sort(timing.seconds);
  const auto name = [](std::string* out, const auto& step) { *out += step.algorithm; };
  return absl::StrFormat(R"({"algorithm": "%s", "seconds": %g})",
                         absl::StrJoin(engine.Explain(timing.request).value().steps, "+", name),
                         timing.seconds[timing.seconds.size() / 2]);
}

void TimeWorkload(Engine& engine, Workload workload) {
  if (const int64_t megabytes = absl::GetFlag(FLAGS_megabytes); megabytes > 0) {
    workload.x.shape[0] = CeilDiv(workload.x.shape[0] * (megabytes << 20), ByteSize(workload.x));
  }
  const Case test_case{workload.steps, MakeInputs(workload)};
  Request request = MakeRequest(test_case).value();
  std::vector<std::shared_ptr<const void>> owners;
  for (Input& input : request.inputs) input.owner = owners.emplace_back(std::make_shared<char>());
  request.placement.device = "cpu";
  const HostTensor want = Copy(engine.Run(request).value().outputs[0]);

  request.placement.device = absl::GetFlag(FLAGS_device);
  std::vector<Timing> timings(2, {request});
  timings.back().request.placement.policy.profile = true;
  bool agrees = true;
  std::string device;
  for (const Timing& timing : timings) {
    const Response response = engine.Run(timing.request).value();
    agrees = agrees && Agree(Copy(response.outputs[0]), want);
    device = response.device;
  }
  for (int round = 0; round < std::max(absl::GetFlag(FLAGS_rounds), 1); ++round) {
    for (Timing& timing : timings) {
      timing.seconds.push_back(engine.Run(timing.request).value().kernel_seconds);
    }
  }
  const Backend& backend = **std::ranges::find(engine.backends(), device, &Backend::name);
  absl::PrintF(R"({"name": "%s", "device": "%s", "is_gpu": %s, "shape": %s, "result_shape": %s, )"
               R"("bytes": %d, "agrees": %s, "heuristic": %s, "profile": %s})"
               "\n",
               workload.name, backend.description(),
               backend.kind() == Backend::Kind::kAccelerator ? "true" : "false",
               ToString(workload.x.shape), ToString(want.type.shape),
               ByteSize(workload.x) + ByteSize(want.type), agrees ? "true" : "false",
               TimingJson(engine, timings.front()), TimingJson(engine, timings.back()));
  std::fflush(stdout);
}

void Run() {
  const std::unique_ptr<Engine> engine = MakeAmpleEngine();
  for (const Workload& workload : ReadWorkloads(absl::GetFlag(FLAGS_workloads))) {
    const auto is_part = [&](const std::string& part) {
      return absl::StrContains(workload.name, part);
    };
    if (std::ranges::any_of(absl::GetFlag(FLAGS_filter), is_part)) TimeWorkload(*engine, workload);
  }
}

}  // namespace
}  // namespace poolserve::test

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  try {
    poolserve::test::Run();
  } catch (const absl::BadStatusOrAccess& refusal) {
    absl::FPrintF(stderr, "device_bench: %s\n", refusal.status().ToString());
    return 1;
  } catch (const std::exception& error) {
    absl::FPrintF(stderr, "device_bench: %s\n", error.what());
    return 1;
  }
}
