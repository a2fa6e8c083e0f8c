// What it costs to record one request: its own metrics, and those of its call.

#include <benchmark/benchmark.h>

#include "server/metrics.h"

namespace poolserve::server {
namespace {

void RecordOneRequest(benchmark::State& state) {
  static Metrics metrics({"cpu", "opencl:0"});
  static Metrics::MethodSeries& method = metrics.ForMethod("/poolserve.v1.PoolService/Run");
  const auto program = *Program::Create({{"y", {{.fn = Fn::kMean, .geometry = Reduce{}}}}});
  uint32_t count = 0;
  for (auto _ : state) {
    // From 1 us to 1 s, so that the search for a bucket is not always the same.
    const std::chrono::microseconds time(1 << (++count % 21));
    metrics.CountReceived(4096);
    metrics.Record({absl::StatusCode::kOk, program.get(), "cpu", time, time, time, time, time, 4});
    metrics.CountSent(256);
    metrics.CountCall(method, absl::StatusCode::kOk);
  }
}
BENCHMARK(RecordOneRequest)->Threads(1)->Threads(2);

}  // namespace
}  // namespace poolserve::server

BENCHMARK_MAIN();
