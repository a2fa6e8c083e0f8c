// The OpenCL kernels, against the oracle. `./dev test-opencl` also runs the suite called Thorough.

#include <cstring>

#include "gtest/gtest.h"
#include "tests/opencl/devices.h"
#include "tests/support/oracle.h"
#include "tests/support/random_data.h"

namespace poolserve::test {
namespace {

const std::vector<DType> kPromised = {DType::kFloat32, DType::kFloat16, DType::kBfloat16,
                                      DType::kInt8, DType::kUint8};

void CheckRandomCasesOn(const std::shared_ptr<Engine>& engine, int64_t cases, int64_t elements) {
  CaseOptions options{kPromised, elements};
  options.dtypes.insert(options.dtypes.end(), {DType::kBool, DType::kInt16, DType::kUint16});
  for (const std::string& report :
       CheckRandomCases({{"opencl", engine}}, {cases, options, /*may_decline=*/true})) {
    ADD_FAILURE() << report;
  }
  EXPECT_EQ(engine->device_stats(0).failures, 0);  // They would have passed for refusals.
}

// Every algorithm's specialized programs give the bits of the general ones.
void CompareProgramsOn(int64_t cases, int64_t elements) {
  const SeedRange seeds = TestSeeds(cases);
  for (int64_t seed = seeds.begin; seed < seeds.end; ++seed) {
    const Case test_case = RandomCase(seed, {kPromised, elements});
    for (const Algorithm& algorithm : GeneralEngine()->backends()[0]->algorithms()) {
      EXPECT_TRUE(RunWith(*SpecializedEngine(), test_case, algorithm.name) ==
                  RunWith(*GeneralEngine(), test_case, algorithm.name))
          << algorithm.name << ", seed " << seed << "\n"
          << Describe(test_case);
    }
  }
  EXPECT_EQ(SpecializedEngine()->device_stats(0).failures, 0);
}

TEST(General, AgreeWithTheOracle) { CheckRandomCasesOn(GeneralEngine(), 500, 20'000); }

TEST(General, DeclineOnlyWhatNeedsMoreThanAFloat) {
  const auto& engine = GeneralEngine();
  for (int64_t seed = 1; seed <= 500; ++seed) {
    Case test_case = RandomCase(seed, {kPromised, 2000});
    if (test_case.steps.size() > 1) continue;
    const absl::Status status = engine->Explain(MakeRequest(test_case).value()).status();
    EXPECT_EQ(status.ok(), test_case.steps[0].dtype != DType::kFloat64)
        << status << Describe(test_case);
  }
}

TEST(General, GiveASampleTheSameBitsAloneAndInsideALargerTensor) {
  for (const Shape& shape : {Shape{3, 70'001}, {5, 3001, 12}, {300, 49}}) {
    for (const Fn fn : {Fn::kSum, Fn::kVar}) {
      Case test_case = OnRandomData(DType::kFloat32, shape, {.fn = fn, .geometry = Reduce{{1}}});
      const HostTensor whole = RunWith(*GeneralEngine(), test_case, "").value();
      HostTensor& x = test_case.inputs.at("x");
      x.type.shape[0] = 1;
      x.bytes.resize(ByteSize(x.type));
      const HostTensor first = RunWith(*GeneralEngine(), test_case, "").value();
      EXPECT_EQ(std::memcmp(first.bytes.data(), whole.bytes.data(), first.bytes.size()), 0)
          << Describe(test_case);
    }
  }
}

struct Typical {
  const char* algorithm;  // The heuristic's choice.
  Case test_case;
};

Pool Square(int64_t kernel, int64_t stride, int64_t pad, const IntList& axes = {}) {
  return {.kernel = {kernel, kernel},
          .strides = {stride, stride},
          .pads = {pad, pad, pad, pad},
          .axes = axes};
}

// Between them they use every source, each kind of vector and both kinds of cooperation.
std::vector<Typical> TypicalCases() {
  Case masked = OnRandomData(DType::kBfloat16, {2, 70, 24}, {Fn::kMean, Reduce{{1}}, "mask"});
  masked.inputs["mask"] = OnRandomData(DType::kUint8, {2, 70}, {}).inputs.at("x");
  return {
      {"strip", OnRandomData(DType::kFloat32, {3, 13, 15}, {Fn::kMax, Square(3, 2, 1)})},
      {"strip", OnRandomData(DType::kFloat16, {1, 7, 5, 16}, {Fn::kMean, Square(3, 1, 1, {1, 2})})},
      {"local_tile", OnRandomData(DType::kFloat32, {3, 12, 13}, {Fn::kMax, Square(7, 1, 3)})},
      {"direct", OnRandomData(DType::kInt8, {3, 6, 32}, {Fn::kMean, Square(2, 2, 0)})},
      {"work_group", masked},
      {"work_group", OnRandomData(DType::kFloat32, {3, 384}, {Fn::kL2, Normalize{}})},
      {"two_stage", OnRandomData(DType::kFloat32, {4200, 3}, {Fn::kArgmax, Reduce{{0}}})},
  };
}

TEST(Specialized, AgreeWithTheOracleAndWithTheGeneralPrograms) {
  for (const auto& [algorithm, test_case] : TypicalCases()) {
    SCOPED_TRACE(Describe(test_case));
    EXPECT_EQ(GeneralEngine()->Explain(*MakeRequest(test_case)).value().steps[0].algorithm,
              algorithm);
    const absl::StatusOr<HostTensor> got = RunWith(*SpecializedEngine(), test_case, "");
    EXPECT_EQ(Disagreement(test_case, got), "");
    EXPECT_TRUE(got == RunWith(*GeneralEngine(), test_case, ""));
  }
}

TEST(General, GiveTheSameBitsAtEverySizeOfWorkGroup) {
  // The device, with one variant in the place of each kernel.
  struct Sized : Backend {
    explicit Sized(size_t variant) {
      for (const Algorithm& algorithm : device.algorithms()) {
        sized.push_back({algorithm.name, [&algorithm, variant](const Op& op) {
                           auto kernel = algorithm.prepare(op);
                           if (!kernel.ok()) return kernel;
                           auto variants = (*kernel)->Variants();
                           if (variant < variants.size())
                             kernel = std::move(variants[variant].kernel);
                           return kernel;
                         }});
      }
    }
    const std::string& name() const override { return device.name(); }
    std::string description() const override { return ""; }
    std::span<const Algorithm> algorithms() const override { return sized; }
    double max_batch_cost() const override { return 0; }
    std::unique_ptr<Execution> Start(std::span<Job* const> jobs, BufferPool& pool, int) override {
      return device.Start(jobs, pool, 1);
    }

    Backend& device = *GeneralEngine()->backends()[0];
    std::vector<Algorithm> sized;
  };
  for (const size_t variant : {0, 1}) {
    const auto engine = MakeEngine(std::make_unique<Sized>(variant));
    for (const auto& [algorithm, test_case] : TypicalCases()) {
      EXPECT_TRUE(RunWith(*engine, test_case, "").value() ==
                  RunWith(*GeneralEngine(), test_case, "").value())
          << Describe(test_case);
    }
  }
}

TEST(Thorough, GeneralProgramsAgreeWithTheOracle) {
  CheckRandomCasesOn(GeneralEngine(), 4000, 400'000);
}

TEST(Thorough, SpecializedProgramsGiveTheSameBits) { CompareProgramsOn(60, 20'000); }

// Small enough for a simulator.
TEST(ThoroughSimulation, SpecializedProgramsGiveTheSameBits) { CompareProgramsOn(100, 1500); }

// `repeats` copies of `block`, one after another along axis 0, that take the memory of one.
Request Repeated(const Case& block, int64_t repeats) {
  Request request = MakeRequest(block).value();
  TensorView& x = request.inputs[0].tensor;
  x.type.shape[0] *= repeats;
  x.ranges.assign(repeats, ByteRange(x.ranges[0]));
  return request;
}

TEST(Thorough, AccuracyHoldsOnThirtyMillionValues) {
  for (const int64_t columns : {1, 100}) {
    for (const Fn fn : {Fn::kMean, Fn::kVar}) {
      Case block = OnRandomData(DType::kFloat32, {100'000 / columns, columns}, {fn, Reduce{{0}}});
      HostTensor& x = block.inputs.at("x");
      for (int64_t i = 0, size = x.size(); i < size; ++i) x.Set(i, x.Get(i) + 1000);
      const Response response = SpecializedEngine()->Run(Repeated(block, 300)).value();
      EXPECT_EQ(Disagreement(block, Copy(response.outputs[0])), "") << Describe(block);
    }
  }
}

TEST(Thorough, IndexesHoldPastTwoToTheThirtyFirst) {
  constexpr int64_t kBlock = 1 << 20;
  constexpr int64_t kRepeats = 2050;
  const Case zeros{{{Fn::kArgmax, Reduce{}}}, {{"x", HostTensor::Zeros({DType::kInt8, {kBlock}})}}};
  HostTensor last = zeros.inputs.at("x");
  last.Set(77, 1);
  Request request = Repeated(zeros, kRepeats);
  request.inputs[0].tensor.ranges.back() = last.bytes;
  const absl::Status fits = SpecializedEngine()->Explain(request).status();
  if (!fits.ok()) GTEST_SKIP() << fits;
  EXPECT_EQ(Copy(SpecializedEngine()->Run(request).value().outputs[0]).Get(0),
            (kRepeats - 1) * kBlock + 77);
}

}  // namespace
}  // namespace poolserve::test
