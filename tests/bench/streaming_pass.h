// The floor for any kernel: read the input once, and write as many bytes as the result has.

#ifndef POOLSERVE_TESTS_BENCH_STREAMING_PASS_H_
#define POOLSERVE_TESTS_BENCH_STREAMING_PASS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <thread>
#include <vector>

namespace poolserve::test {

// Uses the best SIMD target that the processor has.
class StreamingPass {
 public:
  // Which of these is fastest depends on the size and the processor, so callers try them all.
  struct Variant {
    bool threaded;
    int streams;  // Places that one thread reads from at once: 1, 2 or 4.
  };

  explicit StreamingPass(int threads);
  ~StreamingPass();

  std::vector<Variant> Variants() const;
  void Run(std::span<const std::byte> input, std::span<std::byte> output, Variant variant);

 private:
  void Help(int part);
  void RunPart(int part, int parts) const;

  const int threads_;
  std::span<const std::byte> input_;
  std::span<std::byte> output_;
  int streams_ = 1;
  bool stopping_ = false;
  std::atomic<uint32_t> round_ = 0;
  std::atomic<int> busy_helpers_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_BENCH_STREAMING_PASS_H_
