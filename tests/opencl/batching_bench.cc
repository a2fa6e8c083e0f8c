// The engine's rate on the first OpenCL device for 4 KB requests, 64 at a time, with and without
// batching. Fails if the two give different bits.

#include <algorithm>
#include <atomic>
#include <latch>
#include <stdexcept>

#include "absl/strings/str_format.h"
#include "tests/opencl/devices.h"

namespace poolserve::test {
namespace {

constexpr int kConcurrency = 64;
constexpr int kRounds = 3;

// Each answer prompts the next request, for a second.
class ClosedLoop {
 public:
  ClosedLoop(Engine& engine, const Case& test_case, const HostTensor& want)
      : engine_(engine), request_(MakeRequest(test_case).value()), want_(want) {}

  double RequestsPerSecond() {
    for (int i = 0; i < kConcurrency; ++i) Send();
    ended_.wait();
    if (wrong_) throw std::runtime_error("a request failed, or gave other bits");
    return answers_ / std::chrono::duration<double>(Clock::now() - start_).count();
  }

 private:
  void Send() {
    engine_.Submit(request_, [this](absl::StatusOr<Response> response) {
      if (!response.ok() || !std::ranges::equal(response->outputs[0].data, want_.bytes))
        wrong_ = true;
      ++answers_;
      !wrong_&& Clock::now() < start_ + std::chrono::seconds(1) ? Send() : ended_.count_down();
    });
  }

  Engine& engine_;
  const Request request_;
  const HostTensor& want_;
  const Clock::time_point start_ = Clock::now();
  std::atomic<int> answers_ = 0;
  std::atomic<bool> wrong_ = false;
  std::latch ended_{kConcurrency};
};

void Run() {
  OpenClOptions options = TestOptions();
  options.specialize_at_once = true;
  const auto single = MakeEngine(MakeDevice(options), {.max_batch_size = 1});
  const auto batching = MakeEngine(MakeDevice(options));
  absl::PrintF("Requests a second on %s\n", single->backends()[0]->description());
  const std::pair<const char*, Case> cases[] = {
      {"global mean", OnRandomData(DType::kFloat32, {1, 64, 4, 4}, {Fn::kMean, Reduce{{2, 3}}})},
      {"2x2 max", OnRandomData(DType::kFloat32, {1, 4, 16, 16}, {Fn::kMax, Pool{{2, 2}}})}};
  for (const auto& [name, test_case] : cases) {
    const HostTensor want = RunCase(*single, test_case).value();
    RunCase(*batching, test_case).value();
    double alone = 0;
    double batched = 0;
    for (int round = 0; round < kRounds; ++round) {
      alone = std::max(alone, ClosedLoop(*single, test_case, want).RequestsPerSecond());
      batched = std::max(batched, ClosedLoop(*batching, test_case, want).RequestsPerSecond());
    }
    absl::PrintF("%-12s %7.0f alone, %7.0f batched: %.1f times\n", name, alone, batched,
                 batched / alone);
  }
}

}  // namespace
}  // namespace poolserve::test

int main() { poolserve::test::Run(); }
