// The oracle on values worked out by hand, and proof that it rejects wrong answers.

#include "tests/support/oracle.h"

#include "gtest/gtest.h"

namespace poolserve::test {
namespace {

HostTensor Row(DType dtype, const std::vector<Real>& values) {
  return HostTensor::Of(dtype, {std::ssize(values)}, values);
}

bool Accepts(const Step& step, const HostTensor& x, const HostTensor& y) {
  return Mismatch(Evaluate(step, x, {}).value(), y).empty();
}

const Reduce kWhole{.keepdims = true};

TEST(Oracle, HoldsASumToItsErrorBound) {
  const Step sum{Fn::kSum, kWhole};
  const HostTensor x = Row(DType::kFloat32, {600, -400});
  EXPECT_TRUE(Accepts(sum, x, Row(DType::kFloat32, {200.003})));
  for (const Real wrong : {200.005, 199.995, double{NAN}}) {
    EXPECT_FALSE(Accepts(sum, x, Row(DType::kFloat32, {wrong})));
  }
  EXPECT_FALSE(Accepts(sum, x, Row(DType::kFloat64, {200})));
}

TEST(Oracle, WantsNanToPropagateAndPaddingToBeNoValue) {
  const Step max{Fn::kMax, Pool{.kernel = {2}, .pads = {1, 0}}};
  const HostTensor x = Row(DType::kFloat16, {-3, NAN, 1});
  EXPECT_TRUE(Accepts(max, x, Row(DType::kFloat16, {-3, NAN})));
  EXPECT_FALSE(Accepts(max, x, Row(DType::kFloat16, {-3, 1})));
  EXPECT_FALSE(Accepts(max, x, Row(DType::kFloat16, {0, NAN})));
}

TEST(Oracle, IsExactOnIntegers) {
  const Step mean{Fn::kMean, Pool{.kernel = {2}}};
  const HostTensor x = Row(DType::kInt64, {2, 3, 0x1p62L + 1, 0x1p62L + 2});
  EXPECT_TRUE(Accepts(mean, x, Row(DType::kInt64, {2, 0x1p62L + 2})));
  EXPECT_FALSE(Accepts(mean, x, Row(DType::kInt64, {3, 0x1p62L + 2})));
  EXPECT_FALSE(Accepts(mean, x, Row(DType::kInt64, {2, 0x1p62L})));
  EXPECT_TRUE(absl::IsOutOfRange(Evaluate({Fn::kSum, kWhole}, x, {}).status()));
}

TEST(Oracle, RoundsHalvesToNearestEven) {
  EXPECT_EQ(Convert(2049, DType::kFloat16), 2048);
  EXPECT_EQ(Convert(2051, DType::kFloat16), 2052);
  EXPECT_EQ(Convert(65520, DType::kFloat16), INFINITY);
  EXPECT_EQ(Convert(0x1.8p-25L, DType::kFloat16), 0x1p-24L);
  EXPECT_EQ(Convert(-259, DType::kBfloat16), -260);
}

}  // namespace
}  // namespace poolserve::test
