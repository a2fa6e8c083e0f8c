// Seeded choices, and tensors filled with the kinds of data that break kernels.

#ifndef POOLSERVE_TESTS_SUPPORT_RANDOM_DATA_H_
#define POOLSERVE_TESTS_SUPPORT_RANDOM_DATA_H_

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <random>

#include "tests/support/host_tensor.h"

namespace poolserve::test {

class Random {
 public:
  explicit Random(uint64_t seed) : bits(seed) {}

  // Both ends are included.
  int64_t Between(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(bits);
  }
  // From 1 to `high`, with each order of magnitude as likely as the next.
  int64_t LogUniform(int64_t high) { return static_cast<int64_t>(std::pow(high + 1, Uniform())); }
  double Uniform() { return std::uniform_real_distribution<double>()(bits); }
  double Normal() { return normal_(bits); }
  bool Chance(double probability) { return Uniform() < probability; }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, std::ssize(choices) - 1)];
  }

  std::mt19937_64 bits;

 private:
  std::normal_distribution<double> normal_;
};

// `fn` steers the values so that its result is usually in range.
HostTensor RandomData(const TensorType& type, Fn fn, Random& random);
HostTensor RandomMask(const TensorType& type, Random& random);
HostTensor RandomWeights(const TensorType& type, bool may_be_negative, Random& random);

// Moves a few elements far from the rest, mostly those that start a row or the tensor.
void AddOutliers(HostTensor& tensor, Random& random);
// Scales each weight down by a factor of its own, as a softmax over spread-out scores does.
void Sharpen(HostTensor& weights, Random& random);

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_SUPPORT_RANDOM_DATA_H_
