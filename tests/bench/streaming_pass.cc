#include "tests/bench/streaming_pass.h"

#include <algorithm>
#include <chrono>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/bench/streaming_pass.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::test::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Writes keep pace with reads, as in a kernel, so that the two overlap.
void Stream(const uint8_t* in, size_t in_size, uint8_t* out, size_t out_size, size_t streams) {
  const hn::ScalableTag<uint8_t> d;
  const size_t n = hn::Lanes(d);
  const size_t steps = in_size / (8 * n);
  const size_t advance = 8 * n / streams;
  // Where each of a step's four pairs of vectors lies.
  const size_t second = streams == 4 ? steps * advance : 2 * n;
  const size_t third = streams == 1 ? 4 * n : 4 * n * steps;
  const size_t writes = out_size / n;
  const uint8_t* const out_end = out + out_size;

  auto seen = hn::Zero(d);
  size_t owed = 0;
  for (const uint8_t* at = in; at != in + steps * advance; at += advance) {
    const auto pair = [&](size_t offset) HWY_ATTR {
      return hn::Xor(hn::LoadU(d, at + offset), hn::LoadU(d, at + offset + n));
    };
    seen = hn::Xor(
        seen, hn::Xor(hn::Xor(pair(0), pair(second)), hn::Xor(pair(third), pair(third + second))));
    for (owed += writes; owed >= steps; owed -= steps, out += n) hn::StoreU(seen, d, out);
  }
  for (size_t at = steps * 8 * n; at + n <= in_size; at += n) {
    seen = hn::Xor(seen, hn::LoadU(d, in + at));
  }
  // Every lane must reach memory, or the compiler could drop loads.
  const volatile uint8_t all_zero = hn::AllTrue(d, hn::Eq(seen, hn::Zero(d)));
  std::fill_n(out, out_end - out, uint8_t{all_zero});
}

}  // namespace poolserve::test::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace poolserve::test {

HWY_EXPORT(Stream);

StreamingPass::StreamingPass(int threads) : threads_(threads) {
  for (int part = 1; part < threads; ++part)
    helpers_.emplace_back(&StreamingPass::Help, this, part);
}

StreamingPass::~StreamingPass() {
  stopping_ = true;
  ++round_;
  round_.notify_all();
}

std::vector<StreamingPass::Variant> StreamingPass::Variants() const {
  std::vector<Variant> variants = {{false, 1}};
  if (threads_ > 1) variants.push_back({true, 1});
  for (const int streams : {2, 4}) variants.push_back({threads_ > 1, streams});
  return variants;
}

void StreamingPass::Run(std::span<const std::byte> input, std::span<std::byte> output,
                        Variant variant) {
  input_ = input;
  output_ = output;
  streams_ = variant.streams;
  if (variant.threaded) {
    busy_helpers_ = threads_ - 1;
    ++round_;
    round_.notify_all();
  }
  RunPart(0, variant.threaded ? threads_ : 1);
  while (busy_helpers_ > 0) std::this_thread::yield();
}

void StreamingPass::Help(int part) {
  using Clock = std::chrono::steady_clock;
  for (uint32_t round = 0;; ++round) {
    // Spinning between runs keeps the cost of waking a thread out of the floor.
    const auto give_up = Clock::now() + std::chrono::microseconds(200);
    while (round_ == round && Clock::now() < give_up) {
    }
    round_.wait(round);
    if (stopping_) return;
    RunPart(part, threads_);
    --busy_helpers_;
  }
}

void StreamingPass::RunPart(int part, int parts) const {
  const auto share = [&](auto bytes) {
    const size_t each = bytes.size() / parts / 64 * 64;
    return bytes.subspan(part * each, part + 1 == parts ? std::dynamic_extent : each);
  };
  const auto in = share(input_);
  const auto out = share(output_);
  const auto stream = HWY_DYNAMIC_DISPATCH(Stream);
  stream(reinterpret_cast<const uint8_t*>(in.data()), in.size(),
         reinterpret_cast<uint8_t*>(out.data()), out.size(), streams_);
}

}  // namespace poolserve::test
#endif
