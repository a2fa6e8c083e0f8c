// Every CPU algorithm on every SIMD target: against the oracle, and on values worked out by hand.

#include <cmath>
#include <cstdlib>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/engine_check.h"

namespace poolserve::test {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Matcher;
using ::testing::Pointwise;

// All that the machine has, or the one that POOLSERVE_TEST_SIMD_TARGET names.
std::vector<Subject> SimdSubjects() {
  const char* only = std::getenv("POOLSERVE_TEST_SIMD_TARGET");
  std::vector<Subject> subjects;
  for (const std::string& target :
       only != nullptr ? std::vector<std::string>{only} : SupportedSimdTargets()) {
    const EngineOptions options{.threads = subjects.empty() ? 3 : 1};
    subjects.push_back({target, MakeEngine(MakeCpuBackend(target).value(), options)});
  }
  return subjects;
}

// Holds every algorithm that accepts the case to `expected`.
void ExpectValues(const Case& test_case, const Matcher<const std::vector<double>&>& expected) {
  for (const Subject& subject : SimdSubjects()) {
    int accepted = 0;
    for (const Algorithm& algorithm : subject.engine->backends()[0]->algorithms()) {
      Request request = MakeRequest(test_case).value();
      request.placement.policy.algorithm = algorithm.name;
      const absl::StatusOr<Response> response = subject.engine->Run(request);
      if (absl::IsFailedPrecondition(response.status())) continue;
      ++accepted;
      const HostTensor y = Copy(response.value().outputs[0]);
      std::vector<double> values(y.size());
      for (int64_t i = 0; i < y.size(); ++i) values[i] = static_cast<double>(y.Get(i));
      EXPECT_THAT(values, expected) << subject.name << ", " << algorithm.name << "\n"
                                    << Describe(test_case);
    }
    EXPECT_GT(accepted, 0) << Describe(test_case);
  }
}

void ExpectAgreement(const RandomCheckOptions& options) {
  const std::vector<Subject> subjects = SimdSubjects();
  ASSERT_THAT(subjects, Not(IsEmpty()));
  for (const std::string& report : CheckRandomCases(subjects, options)) ADD_FAILURE() << report;
}

TEST(CpuKernels, AgreeWithTheOracle) { ExpectAgreement({.cases = 3000}); }

TEST(CpuKernels, AgreeWithTheOracleOnExtremeRequests) {
  ExpectAgreement({.cases = 1500, .case_options = {.extreme = true}});
}

TEST(CpuKernels, AnyIsFalseAndAllIsTrueWhereADilatedWindowMissesTheInput) {
  // The taps are at -3 and 0, at -2 and 1, and so on: the third window straddles both elements.
  const Pool pool{.kernel = {2}, .strides = {1}, .dilations = {3}, .pads = {3, 3}, .axes = {0}};
  // With a length of 1, the only window that these pads allow has no element.
  const Pool straddle{.kernel = {2}, .dilations = {2}, .pads = {1, 1}, .axes = {0}};
  for (const DType dtype : {DType::kBool, DType::kInt8, DType::kInt64, DType::kFloat32}) {
    const auto with = [&](Fn fn, const Pool& geometry, const Shape& shape) {
      return Case{{{fn, geometry}},
                  {{"x", HostTensor::Of(dtype, shape, {fn == Fn::kAny ? 1.0 : 0.0})}}};
    };
    ExpectValues(with(Fn::kAny, pool, {2}), ElementsAre(1, 1, 0, 1, 1));
    ExpectValues(with(Fn::kAll, pool, {2}), ElementsAre(0, 0, 1, 0, 0));
    ExpectValues(with(Fn::kAny, straddle, {1, 70}), Each(0));
    ExpectValues(with(Fn::kAll, straddle, {1, 70}), Each(1));
  }
}

TEST(CpuKernels, AWeightedVarianceOfOneElementIsExactlyZero) {
  constexpr int64_t kGroups = 97;
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const int64_t axis : {0, 1}) {
      // Each group has three elements, and a weight on one. Few of w * x / w give x back.
      const Shape shape = axis == 0 ? Shape{3, kGroups} : Shape{kGroups, 3};
      HostTensor x = HostTensor::Zeros({dtype, shape});
      HostTensor weights = x;
      for (int64_t i = 0; i < x.size(); ++i) {
        const int64_t group = axis == 0 ? i % kGroups : i / 3;
        const int64_t member = axis == 0 ? i / kGroups : i % 3;
        x.Set(i, 1000 / (0.7L + i));
        weights.Set(i, member == group % 3 ? 0.1L + 0.37L * group : 0);
      }
      for (const Fn fn : {Fn::kVar, Fn::kStd}) {
        const Step step{.fn = fn, .geometry = Reduce{{axis}}, .weights = "w"};
        ExpectValues({{step}, {{"x", x}, {"w", weights}}}, Each(0));
      }
    }
  }
}

TEST(CpuKernels, AVarianceKeepsItsBoundWhenOnlyTheFirstElementDiffers) {
  // Equal terms round alike, so their errors add up.
  for (const Real level : {0x1.56673p+0L, 0x1.207e5p+0L, 0x1.986082p+0L, 0x1.ba13d2p+0L}) {
    for (const int64_t n : {16, 32, 64, 256, 1024}) {
      for (const int64_t columns : {1, 16, 300}) {
        HostTensor x = HostTensor::Of(DType::kFloat32, {n, columns}, {level});
        for (int64_t i = 0; i < columns; ++i) x.Set(i, 0);
        const auto variance = static_cast<double>(level * level * (n - 1) / (n * n));
        ExpectValues({{{Fn::kVar, Reduce{{0}}}}, {{"x", x}}},
                     Each(DoubleNear(variance, 2e-5 * variance)));
      }
    }
  }
}

TEST(CpuKernels, NormalizeHoldsWhereTheNormItselfIsOutOfRange) {
  const auto check = [](DType dtype, Real unit, double tolerance) {
    const Inputs inputs = {{"x", HostTensor::Of(dtype, {3}, {unit, -unit, unit})}};
    const auto expect = [&](Fn fn, std::optional<double> p, double y) {
      ExpectValues({{{.fn = fn, .geometry = Normalize{}, .p = p, .eps = 0}}, inputs},
                   Pointwise(DoubleNear(tolerance * y), {y, -y, y}));
    };
    expect(Fn::kL1, std::nullopt, 1.0 / 3);
    expect(Fn::kL2, std::nullopt, 1 / std::sqrt(3));
    expect(Fn::kLp, 3, 1 / std::cbrt(3));
    expect(Fn::kLp, 0.5, 1.0 / 9);
  };
  check(DType::kFloat32, Highest(DType::kFloat32), 2e-5);
  check(DType::kFloat32, 0x1p-149L, 2e-5);
  check(DType::kFloat64, Highest(DType::kFloat64), 2e-13);
  check(DType::kFloat64, 0x1p-1074L, 2e-13);
}

}  // namespace
}  // namespace poolserve::test
