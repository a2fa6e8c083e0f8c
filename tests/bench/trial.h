// One workload, set up to run through the engine or as a streaming pass over the same memory.

#ifndef POOLSERVE_TESTS_BENCH_TRIAL_H_
#define POOLSERVE_TESTS_BENCH_TRIAL_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "tests/bench/streaming_pass.h"
#include "tests/bench/workload.h"

namespace poolserve::test {

struct TrialOptions {
  int threads = 1;
  std::string simd_target;
  std::string algorithm;
};

// The median time of one call, in microseconds, over calls that last about `seconds` in all.
double MedianMicroseconds(const std::function<void()>& call, double seconds);

// Throws if the engine refuses the workload.
class Trial {
 public:
  Trial(const Workload& workload, const TrialOptions& options);

  Response RunEngine();
  void RunStream();

  const Request& request() const { return request_; }
  const Output& output() const { return first_response_.outputs[0]; }
  // The algorithm of each step, joined by "+".
  std::string Algorithms();

 private:
  Buffer Allocate(size_t bytes);

  std::shared_ptr<BufferPool> memory_ = std::make_shared<BufferPool>(0);
  std::vector<Buffer> input_buffers_;
  std::unique_ptr<Engine> engine_;
  Request request_;
  Response first_response_;

  StreamingPass stream_;
  StreamingPass::Variant stream_variant_{};
  ByteRange stream_input_;
  Buffer stream_output_;
};

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_BENCH_TRIAL_H_
