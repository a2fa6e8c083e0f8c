#include "tests/support/random_data.h"

#include <algorithm>
#include <functional>

namespace poolserve::test {
namespace {

using Source = std::function<Real(int64_t index)>;

HostTensor Filled(const TensorType& type, const Source& source) {
  HostTensor tensor = HostTensor::Zeros(type);
  const int64_t size = tensor.size();
  for (int64_t i = 0; i < size; ++i) tensor.Set(i, source(i));
  return tensor;
}

// Overwrites a few elements or many: vector code takes different paths for the two.
void Sprinkle(HostTensor& tensor, std::initializer_list<Real> values, Random& random) {
  if (tensor.size() == 0) return;
  const bool mixed = random.Chance(0.5);
  const Real only = random.OneOf(values);
  for (int64_t n = random.LogUniform(random.Chance(0.5) ? 3 : 2 * tensor.size()); n > 0; --n) {
    const int64_t index = random.Between(0, tensor.size() - 1);
    tensor.Set(index, mixed ? random.OneOf(values) : only);
  }
}

Source FloatSource(const TensorType& type, Fn fn, Random& random) {
  const Real size = ElementCount(type.shape);
  const Real highest = Highest(type.dtype);
  if (fn == Fn::kProd && random.Chance(0.7)) {
    return [&random, spread = std::min(0.3L, 30 / (size + 1))](int64_t) {
      return (1 + spread * random.Normal()) * random.OneOf({1, 1, 1, -1});
    };
  }
  switch (random.Between(0, 11)) {
    case 0:  // Ties, and exact halves.
      return [&](int64_t) { return random.Between(-4, 4) / 2.0L; };
    case 1:  // One sign, which shows padding taken for zeros.
    case 2:
      return [&random, sign = random.OneOf({1, -1})](int64_t) {
        return sign * (0.1 + std::abs(random.Normal()));
      };
    case 3:  // A mean far above the spread.
      return
          [&random, mean = random.OneOf({100.0, -1e4, type.dtype == DType::kFloat64 ? 1e12 : 3e4})](
              int64_t) { return mean + random.Normal(); };
    case 4:  // Powers that overflow or vanish.
      return [&random, scale = std::pow(highest, random.OneOf({0.6L, 0.95L, -0.6L, -1.05L}))](
                 int64_t) { return scale * random.Normal(); };
    case 5:
      return [&random, highest](int64_t) {
        const Real scale = std::pow(static_cast<double>(highest), random.Normal() / 12);
        return scale * random.Normal();
      };
    case 6:  // A constant, whose rounding errors add up, or a ramp.
      return [slope = random.OneOf({0.0L, 0.37L, -0.01L})](int64_t i) { return 0.1L + slope * i; };
    default:
      return [&](int64_t) { return random.Normal(); };
  }
}

Source IntegerSource(DType dtype, Fn fn, Random& random) {
  const auto lowest = static_cast<int64_t>(Lowest(dtype));
  const auto highest = static_cast<int64_t>(Highest(dtype));
  const auto between = [&](int64_t low, int64_t high) -> Source {
    return [&random, low = std::max(low, lowest), high = std::min(high, highest)](int64_t) -> Real {
      return random.Between(low, high);
    };
  };
  if (fn == Fn::kProd && random.Chance(0.8)) {
    return [&random, share = 1.0 / static_cast<double>(random.LogUniform(1000)),
            one = lowest < 0 ? -1 : 1](int64_t) -> Real {
      return random.Chance(share) ? random.Between(2, 3) : random.OneOf({1, one});
    };
  }
  if (IsExactOnIntegers(fn) && SizeOf(dtype) >= 4 && random.Chance(0.7)) {
    return between(-1000000, 1000000);
  }
  switch (random.Between(0, 6)) {
    case 0:
      return between(-3, 3);
    case 1:
      return between(highest - random.OneOf({0, 5}), highest);
    case 2:
      return between(lowest, lowest + random.OneOf({0, 5}));
    case 3:
      return between(-1000, 1000);
    default:
      return between(lowest, highest);
  }
}

}  // namespace

HostTensor RandomData(const TensorType& type, Fn fn, Random& random) {
  const Real lowest = Lowest(type.dtype);
  const Real highest = Highest(type.dtype);
  if (!IsFloat(type.dtype)) {
    HostTensor tensor = Filled(type, IntegerSource(type.dtype, fn, random));
    if (random.Chance(0.2)) Sprinkle(tensor, {lowest, highest, 0, 1}, random);
    return tensor;
  }
  HostTensor tensor = Filled(type, FloatSource(type, fn, random));
  if (random.Chance(0.35)) {
    Sprinkle(tensor,
             {NAN, NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, lowest, highest, std::sqrt(highest),
              1 / highest},
             random);
  }
  return tensor;
}

HostTensor RandomMask(const TensorType& type, Random& random) {
  const double share = random.OneOf({0.0, 0.1, 0.5, 0.5, 0.9, 0.9, 1.0});
  const int64_t run = random.OneOf({1, 1, 7, 100});
  // Values that a narrowing or a test of the sign would take for zero.
  const Real on = IsFloat(type.dtype) ? random.OneOf<Real>({1, -0.25, NAN, 1 / Highest(type.dtype)})
                  : Lowest(type.dtype) < 0 ? random.OneOf<Real>({1, Lowest(type.dtype)})
                                           : random.OneOf<Real>({1, 256});
  const Real off = random.OneOf({0.0, -0.0});
  bool set = false;
  return Filled(type, [&](int64_t i) {
    if (i % run == 0) set = random.Chance(share);
    return set ? on : off;
  });
}

HostTensor RandomWeights(const TensorType& type, bool may_be_negative, Random& random) {
  const double zeros = random.OneOf({0.0, 0.0, 0.3, 0.9});
  const double lowest = may_be_negative && random.Chance(0.5) ? -2 : 0.01;
  return Filled(type,
                [&](int64_t) { return random.Chance(zeros) ? 0 : lowest + 4 * random.Uniform(); });
}

void AddOutliers(HostTensor& tensor, Random& random) {
  const int64_t row = tensor.type.shape.empty() ? 1 : tensor.type.shape.back();
  const int64_t step = random.Chance(0.5) ? row : random.LogUniform(tensor.size());
  const int64_t end = random.Chance(0.6) ? tensor.size() : row;
  const Real factor = random.OneOf<Real>({0, -1, 30, 1e3, 1e6});
  for (int64_t i = 0; i < std::min(end, tensor.size()); i += end == row ? 1 : step) {
    tensor.Set(i, factor * tensor.Get(i));
  }
}

void Sharpen(HostTensor& weights, Random& random) {
  const double spread = random.OneOf({5, 20, 60});
  for (int64_t i = 0; i < weights.size(); ++i) {
    weights.Set(i, weights.Get(i) * std::exp(-spread * random.Uniform()));
  }
}

}  // namespace poolserve::test
