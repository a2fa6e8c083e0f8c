// The bits of a result depend on the request alone, and long inputs keep the stated accuracy.

#include <algorithm>

#include "gtest/gtest.h"
#include "tests/support/groups.h"
#include "tests/support/oracle.h"
#include "tests/support/random_data.h"
#include "tests/unit/observed_engine.h"

namespace poolserve::test {
namespace {

// A random case cut to one step whose result depends on the order of additions.
Case OrderSensitiveCase(int64_t seed, const CaseOptions& options = {}) {
  for (uint64_t attempt = 0;; ++attempt) {
    Case test_case = RandomCase(seed + (attempt << 32), options);
    const Fn fn = test_case.steps[0].fn;
    if (test_case.steps.size() == 1 && GivesValue(fn) && !IsSelection(fn)) return test_case;
  }
}

const CaseOptions kFloats = {{DType::kFloat32, DType::kFloat16, DType::kBfloat16, DType::kFloat64}};

HostTensor Samples(const HostTensor& tensor, int64_t begin, int64_t count) {
  HostTensor part{tensor.type};
  part.type.shape[0] = count;
  const int64_t sample_bytes = std::ssize(tensor.bytes) / tensor.type.shape[0];
  const auto start = tensor.bytes.begin() + begin * sample_bytes;
  part.bytes.assign(start, start + count * sample_bytes);
  return part;
}

Case Samples(Case test_case, int64_t begin, int64_t count) {
  const Step& step = test_case.steps[0];
  for (auto& [name, tensor] : test_case.inputs) {
    const bool lined_up = name == "x" || name == step.mask || name == step.weights;
    if (lined_up && !tensor.type.shape.empty() && tensor.type.shape[0] > 1) {
      tensor = Samples(tensor, begin, count);
    }
  }
  return test_case;
}

// One for each loop, on inputs so large that tiles grow, and more on one thread than on several.
std::vector<Case> LargeWindows() {
  Random random(3);
  const auto square = [](int64_t kernel, int64_t stride, int64_t pad, int64_t axis) {
    return Pool{.kernel = {kernel, kernel},
                .strides = {stride, stride},
                .pads = {pad, pad, pad, pad},
                .axes = {axis, axis + 1}};
  };
  const std::pair<Shape, Pool> windows[] = {{{7, 331, 207}, square(3, 2, 1, 1)},
                                            {{1, 705, 603}, square(4, 4, 0, 1)},
                                            {{1101, 19, 19}, square(3, 1, 1, 1)},
                                            {{1301, 17, 17}, square(5, 3, 0, 1)},
                                            {{1001, 21, 19}, square(9, 4, 4, 1)},
                                            {{6, 95, 97, 8}, square(3, 2, 1, 1)},
                                            {{2, 61, 59, 67}, square(3, 2, 1, 1)},
                                            {{203, 69, 32}, {.output_size = {4}, .axes = {1}}},
                                            {{211, 2001}, {.kernel = {3}, .axes = {1}}}};
  std::vector<Case> cases;
  for (const auto& [shape, pool] : windows) {
    const HostTensor x = RandomWeights({DType::kFloat32, shape}, true, random);
    cases.push_back({{{.fn = Fn::kMean, .geometry = pool}}, {{"x", x}}});
  }
  return cases;
}

// Shapes large enough to be cut among threads in each of the possible ways.
std::vector<Case> LargeCases() {
  Random random(1);
  std::vector<Case> cases = LargeWindows();
  for (const Shape& shape : {Shape{2, 1'000'003}, {3, 250'007, 3}, {5, 3001, 130}, {41'000, 49}}) {
    const HostTensor x = RandomWeights({DType::kFloat32, shape}, true, random);
    for (const Fn fn : {Fn::kSum, Fn::kVar, Fn::kL2, Fn::kLogSumExp}) {
      cases.push_back({{{.fn = fn, .geometry = Reduce{{1}}}}, {{"x", x}}});
    }
    const Pool window{.kernel = {25}, .strides = {1}, .axes = {1}};
    cases.push_back({{{.fn = Fn::kMean, .geometry = window}}, {{"x", x}}});
  }
  return cases;
}

::testing::AssertionResult SameBits(const HostTensor& a, const HostTensor& b) {
  if (a.type != b.type) return ::testing::AssertionFailure() << "the types differ";
  if (a == b) return ::testing::AssertionSuccess();
  const int64_t byte = std::ranges::mismatch(a.bytes, b.bytes).in1 - a.bytes.begin();
  const int64_t i = byte / SizeOf(a.type.dtype);
  return ::testing::AssertionFailure()
         << "element " << i << " is " << a.Get(i) << " or " << b.Get(i);
}

template <typename Check>
void ForEachCase(int64_t random_cases, Check check) {
  for (const Case& test_case : LargeCases()) {
    SCOPED_TRACE(Describe(test_case));
    check(test_case);
  }
  const SeedRange seeds = TestSeeds(random_cases);
  for (int64_t seed = seeds.begin; seed < seeds.end && !::testing::Test::HasFailure(); ++seed) {
    const Case test_case = OrderSensitiveCase(seed, kFloats);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + Describe(test_case));
    check(test_case);
  }
}

TEST(EqualBits, OnOneThreadAndOnFour) {
  const auto one = MakeCpuEngine({.threads = 1});
  const auto four = MakeCpuEngine({.threads = 4});
  ForEachCase(500, [&](const Case& test_case) {
    EXPECT_TRUE(SameBits(RunCase(*one, test_case).value(), RunCase(*four, test_case).value()));
  });
}

TEST(EqualBits, ForASampleAloneAndInsideALargerTensor) {
  const auto engine = MakeCpuEngine({.threads = 2});
  Random random(2);
  int checked = 0;
  ForEachCase(1500, [&](const Case& test_case) {
    const Shape& shape = test_case.inputs.at("x").type.shape;
    if (shape.empty() || shape[0] < 2) return;
    if (FindGroups(test_case.steps[0], shape, test_case.inputs).value()[0].grouped) return;
    const HostTensor whole = RunCase(*engine, test_case).value();
    for (const int64_t count : {int64_t{1}, random.Between(1, shape[0] - 1)}) {
      const int64_t begin = random.Between(0, shape[0] - count);
      EXPECT_TRUE(SameBits(RunCase(*engine, Samples(test_case, begin, count)).value(),
                           Samples(whole, begin, count)))
          << count << " samples from " << begin;
    }
    ++checked;
  });
  EXPECT_GE(checked, 20);
}

TEST(EqualBits, AloneAndBatchedWithOtherRequests) {
  const auto idle = MakeCpuEngine();
  for (const Case& whole : LargeCases()) {
    SCOPED_TRACE(Describe(whole));
    const int64_t samples = whole.inputs.at("x").type.shape[0];
    if (samples < 10'000) continue;  // Only small samples make requests that are worth batching.
    const std::vector<Case> parts = {Samples(whole, 0, 700), Samples(whole, 700, 1001),
                                     Samples(whole, 5, 850)};
    BusyEngine busy;
    std::vector<Pending> answers;
    for (const Case& part : parts) answers.push_back(Submit(busy.engine(), *MakeRequest(part)));
    busy.Release();
    for (size_t i = 0; i < parts.size(); ++i) {
      const Response response = answers[i].get().value();
      EXPECT_GT(response.batch_size, 1);
      EXPECT_TRUE(SameBits(Copy(response.outputs[0]), RunCase(*idle, parts[i]).value()));
    }
  }
}

TEST(Accuracy, HoldsOnLargeWindows) {
  const auto engine = MakeCpuEngine({.threads = 1});
  for (const Case& test_case : LargeWindows()) {
    const Expected expected =
        Evaluate(test_case.steps[0], test_case.inputs.at("x"), test_case.inputs).value();
    EXPECT_EQ(Mismatch(expected, RunCase(*engine, test_case).value()), "") << Describe(test_case);
  }
}

// 100 million values, as ranges that all point to one block, so that the oracle need read only
// that.
TEST(Accuracy, HoldsOnAHundredMillionValues) {
  constexpr int64_t kBlock = 100'000;
  constexpr int64_t kRepeats = 1000;
  const auto engine = MakeCpuEngine({.threads = 2});
  Random random(3);
  std::vector<Real> around_1000(kBlock);
  for (Real& value : around_1000) value = 1000 + random.Normal();

  // Repeating the rows leaves these functions' results as they are.
  const auto check = [&](DType dtype, const std::vector<Real>& values, int64_t columns, Step step) {
    step.geometry = Reduce{{0}};
    if (SizeOf(dtype) == 2) step.dtype = DType::kFloat32;
    const Case block{{step}, {{"x", HostTensor::Of(dtype, {kBlock / columns, columns}, values)}}};
    Request request = MakeRequest(block).value();
    TensorView& x = request.inputs[0].tensor;
    x.type.shape[0] *= kRepeats;
    x.ranges.assign(kRepeats, ByteRange(x.ranges[0]));
    const Response response = engine->Run(request).value();
    const Expected expected = Evaluate(step, block.inputs.at("x"), {}).value();
    EXPECT_EQ(Mismatch(expected, Copy(response.outputs[0])), "") << Describe(block);
  };
  for (const int64_t columns : {1, 4, 100}) {
    check(DType::kFloat32, {0.1}, columns, {.fn = Fn::kMean});
    check(DType::kFloat32, around_1000, columns, {.fn = Fn::kMean});
    check(DType::kFloat32, around_1000, columns, {.fn = Fn::kVar});
    check(DType::kFloat32, around_1000, columns, {.fn = Fn::kPowerMean, .p = 2});
    check(DType::kFloat16, around_1000, columns, {.fn = Fn::kMean});
    check(DType::kFloat64, around_1000, columns, {.fn = Fn::kMean});
    check(DType::kFloat64, around_1000, columns, {.fn = Fn::kStd});
    check(DType::kUint8, {255, 254, 255}, columns, {.fn = Fn::kMean});
  }
}

}  // namespace
}  // namespace poolserve::test
