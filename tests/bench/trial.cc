#include "tests/bench/trial.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/cpu_backend.h"

namespace poolserve::test {

double MedianMicroseconds(const std::function<void()>& call, double seconds) {
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  std::vector<double> times;
  do {
    const auto start = Clock::now();
    call();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  } while (times.size() < 2 || Clock::now() < end);
  // The lower median, since the first call may find cold caches.
  const auto middle = times.begin() + (std::ssize(times) - 1) / 2;
  std::ranges::nth_element(times, middle);
  return *middle;
}

Trial::Trial(const Workload& workload, const TrialOptions& options) : stream_(options.threads) {
  constexpr int64_t kAmple = int64_t{8} << 30;
  std::vector<std::unique_ptr<Backend>> backends;
  backends.push_back(MakeCpuBackend(options.simd_target).value());
  engine_ = std::make_unique<Engine>(EngineOptions{.threads = options.threads,
                                                   .limits = {.max_output_bytes = kAmple},
                                                   .max_idle_buffer_bytes = kAmple},
                                     std::move(backends));
  request_.program = Program::Create({{"y", workload.steps}}).value();
  request_.placement.policy.algorithm = options.algorithm;
  for (const auto& [name, tensor] : MakeInputs(workload)) {
    std::byte* data = input_buffers_.emplace_back(Allocate(tensor.bytes.size())).get();
    std::ranges::copy(tensor.bytes, data);
    const ByteRange bytes(data, tensor.bytes.size());
    request_.inputs.push_back({name, {tensor.type, {bytes}}});
    if (name == "x") stream_input_ = bytes;
  }
  first_response_ = RunEngine();

  stream_output_ = Allocate(output().data.size());
  double best = std::numeric_limits<double>::infinity();
  StreamingPass::Variant fastest{};
  for (const StreamingPass::Variant variant : stream_.Variants()) {
    stream_variant_ = variant;
    const double time = MedianMicroseconds([&] { RunStream(); }, 0.003);
    if (time < best) std::tie(best, fastest) = std::pair(time, variant);
  }
  stream_variant_ = fastest;
}

Buffer Trial::Allocate(size_t bytes) { return memory_->Take(static_cast<int64_t>(bytes)).value(); }

Response Trial::RunEngine() { return engine_->Run(request_).value(); }

void Trial::RunStream() {
  stream_.Run(stream_input_, {stream_output_.get(), output().data.size()}, stream_variant_);
}

std::string Trial::Algorithms() {
  const Explanation explanation = engine_->Explain(request_).value();
  std::string names;
  for (const auto& step : explanation.steps) {
    absl::StrAppend(&names, names.empty() ? "" : "+", step.algorithm);
  }
  return names;
}

}  // namespace poolserve::test
