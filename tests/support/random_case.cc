#include "tests/support/random_case.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "tests/support/groups.h"
#include "tests/support/oracle.h"
#include "tests/support/random_data.h"

namespace poolserve::test {
namespace {

class Generator {
 public:
  Generator(uint64_t seed, const CaseOptions& options)
      : options_(options), random_(seed), plain_(random_.Chance(options.extreme ? 0.2 : 0.45)) {}

  Case Generate() {
    const TensorType x = RandomType();
    TensorType type = x;
    const int64_t steps = random_.Chance(0.85) ? 1 : random_.Between(2, 3);
    while (std::ssize(case_.steps) < steps) {
      const Inputs before = case_.inputs;
      Step step = RandomStep(type);
      const auto axes = FindGroups(step, type.shape, case_.inputs);
      if (!axes.ok() || !IsAffordable(*axes)) {
        case_.inputs = before;
        continue;
      }
      AddOptions(step, type, *axes);
      type = ResultType(step, type);
      type.shape = ResultShape(step, *axes);
      case_.steps.push_back(step);
    }
    case_.inputs["x"] = RandomData(x, case_.steps[0].fn, random_);
    if (Extreme(0.4)) AddOutliers(case_.inputs["x"], random_);
    return case_;
  }

 private:
  // A plain case is what networks ask for and has few options, so that it meets the tuned kernels.
  bool Unusual(double probability) {
    return random_.Chance(plain_ ? probability / 8 : probability);
  }

  bool Extreme(double probability) { return options_.extreme && random_.Chance(probability); }

  DType AnyDType() { return kDTypes[random_.Between(0, kDTypes.size() - 1)].dtype; }
  DType FloatDType() {
    return random_.OneOf({DType::kFloat16, DType::kBfloat16, DType::kFloat32, DType::kFloat64});
  }

  TensorType RandomType() {
    TensorType type;
    do {
      type.dtype =
          Unusual(0.85) ? AnyDType()
          : random_.Chance(0.5)
              ? DType::kFloat32
              : random_.OneOf({DType::kFloat16, DType::kBfloat16, DType::kInt8, DType::kUint8});
    } while (!options_.dtypes.empty() && std::ranges::count(options_.dtypes, type.dtype) == 0);
    if ((type.dtype == DType::kInt8 || type.dtype == DType::kUint8) && random_.Chance(0.3)) {
      type.quantization = {random_.OneOf({0.5F, 0.0123F, 3.0F}),
                           static_cast<int32_t>(Lowest(type.dtype) + random_.Between(0, 255))};
    }
    type.shape = RandomShape();
    return type;
  }

  Shape RandomShape() {
    const double draw = random_.Uniform();
    const int64_t most = std::min(options_.max_elements, draw < 0.35   ? int64_t{200}
                                                         : draw < 0.7  ? int64_t{4000}
                                                         : draw < 0.95 ? int64_t{30000}
                                                                       : options_.max_elements);
    int64_t room = random_.Between(most / 4 + 1, most);
    Shape shape(Unusual(0.08) ? random_.OneOf({0, 6, 7, 8})
                              : random_.OneOf({1, 2, 2, 3, 3, 3, 4, 4, 4, 5}));
    if (Extreme(0.2)) shape.resize(random_.Between(5, kMaxRank));
    for (size_t a = 0; a < shape.size(); ++a) {
      const auto even_share =
          static_cast<int64_t>(std::pow(room, 1.0 / static_cast<double>(shape.size() - a)));
      const int64_t common = random_.OneOf({1, 2, 3, 4, 7, 8, 14, 16, 20, 32, 64, 128});
      shape[a] = a + 1 == shape.size() ? room
                 : random_.Chance(0.4) ? std::min(common, room)
                 : random_.Chance(0.6) ? std::min(random_.Between(1, 2 * even_share), room)
                                       : random_.LogUniform(room);
      room /= shape[a];
    }
    std::ranges::shuffle(shape, random_.bits);
    if (!shape.empty() && Unusual(0.08)) shape[AnyAxis(shape)] = 0;
    return shape;
  }

  // The oracle visits every tap, and stores much for each result.
  bool IsAffordable(const std::vector<AxisGroups>& axes) const {
    double taps = 1;
    double results = 1;
    for (const AxisGroups& axis : axes) {
      size_t along = 0;
      for (const Taps& output : axis.outputs)
        along += output.positions.size() + (options_.extreme ? 0 : output.padding);
      taps *= static_cast<double>(along);
      results *= static_cast<double>(axis.outputs.size());
    }
    const auto most = static_cast<double>(options_.max_elements);
    return taps <= 12 * most && results <= 2 * most;
  }

  int64_t AnyAxis(const Shape& shape) { return random_.Between(0, std::ssize(shape) - 1); }
  int64_t MaybeNegative(int64_t axis, const Shape& shape) {
    return random_.Chance(0.2) ? axis - std::ssize(shape) : axis;
  }

  IntList SomeAxes(const Shape& shape, int64_t count) {
    IntList axes(shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    if (random_.Chance(plain_ ? 0.15 : 0.6)) {
      std::ranges::shuffle(axes, random_.bits);
    } else if (count < std::ssize(axes) && random_.Chance(0.4)) {
      axes.pop_back();  // Channels last.
    }
    return {axes.end() - count, axes.end()};
  }

  template <typename Make>
  std::string AddInput(const char* role, Make make) {
    std::string name = absl::StrCat(role, case_.steps.size());
    case_.inputs[name] = make();
    return name;
  }

  void AddWindow(int64_t size, Pool& pool, IntList& end_pads) {
    const int64_t kernel = random_.Chance(0.25)
                               ? random_.LogUniform(std::min<int64_t>(size + 2, 700))
                               : random_.OneOf({1, 2, 2, 2, 3, 3, 3, 4, 5, 7, 13});
    const int64_t dilation = Unusual(0.25) ? random_.Between(2, 5) : 1;
    const int64_t reach = dilation * (kernel - 1) + 1;
    const auto even_pad = random_.OneOf<int64_t>({0, reach / 2, (reach - 1) / 2});
    pool.kernel.push_back(kernel);
    pool.dilations.push_back(dilation);
    pool.strides.push_back(Unusual(0.3) ? random_.Between(1, kernel + 3)
                                        : random_.OneOf<int64_t>({1, 1, 2, 2, kernel}));
    pool.pads.push_back(Unusual(0.4) ? random_.Between(0, reach - 1) : even_pad);
    end_pads.push_back(Unusual(0.4) ? random_.Between(0, reach - 1) : even_pad);
  }

  // Far longer than the axis, with the pads and the stride that leave it only a few outputs.
  void AddHugeWindow(int64_t size, int64_t most_taps, Pool& pool, IntList& end_pads) {
    const int64_t kernel = random_.LogUniform(most_taps);
    const int64_t dilation = random_.Chance(0.5) ? 1 : random_.LogUniform((1LL << 54) / kernel);
    const int64_t reach = dilation * (kernel - 1) + 1;
    const int64_t before = random_.Chance(0.5) ? reach / 2 : random_.Between(0, reach - 1);
    const int64_t after = random_.Chance(0.6) ? reach - 1 - before : random_.Between(0, reach - 1);
    const int64_t least_stride = 1 + std::max<int64_t>(before + after - reach, 0) / (size + 8);
    pool.kernel.push_back(kernel);
    pool.dilations.push_back(dilation);
    pool.strides.push_back(least_stride + (random_.Chance(0.7) ? 0 : random_.LogUniform(reach)));
    pool.pads.push_back(before);
    end_pads.push_back(after);
  }

  Pool RandomPool(const Shape& shape, Fn fn) {
    const int64_t usual = random_.OneOf({1, 1, 2, 2, 2, 2, 3, plain_ ? 2 : 4});
    const int64_t count =
        std::min(Extreme(0.3) ? random_.Between(3, kMaxRank) : usual, std::ssize(shape));
    const IntList axes = SomeAxes(shape, count);
    Pool pool;
    const bool are_last = std::ranges::is_sorted(axes) && axes[0] == std::ssize(shape) - count;
    if (!are_last || random_.Chance(0.3)) {
      for (const int64_t axis : axes) pool.axes.push_back(MaybeNegative(axis, shape));
    }
    if (random_.Chance(0.15)) {
      for (const int64_t axis : axes) {
        pool.output_size.push_back(random_.LogUniform(shape[axis] + 3));
      }
      return pool;
    }
    IntList end_pads;
    for (const int64_t axis : axes) {
      Extreme(0.3) ? AddHugeWindow(shape[axis], 1LL << (40 / count), pool, end_pads)
                   : AddWindow(shape[axis], pool, end_pads);
    }
    if (!Unusual(0.8)) {
      for (IntList* list : {&pool.kernel, &pool.strides, &pool.dilations, &pool.pads, &end_pads}) {
        list->assign(count, int64_t{list->back()});
      }
    }
    pool.pads.insert(pool.pads.end(), end_pads.begin(), end_pads.end());
    if (pool.strides == pool.kernel) pool.strides.clear();
    if (std::ranges::max(pool.dilations) == 1) pool.dilations.clear();
    if (random_.Chance(0.12))
      pool.auto_pad = random_.OneOf({AutoPad::kSameUpper, AutoPad::kSameLower});
    if (pool.auto_pad || std::ranges::max(pool.pads) == 0) pool.pads.clear();
    pool.ceil_mode = !pool.auto_pad && random_.Chance(0.2);
    pool.count_include_pad = fn == Fn::kMean && random_.Chance(0.4);
    return pool;
  }

  Reduce RandomReduce(const Shape& shape) {
    Reduce reduce{.keepdims = random_.Chance(0.3)};
    if (shape.empty() || random_.Chance(0.1)) return reduce;
    const int64_t count = random_.Chance(0.4) ? 1 : random_.Between(1, std::ssize(shape));
    for (const int64_t axis : SomeAxes(shape, count)) {
      reduce.axes.push_back(MaybeNegative(axis, shape));
    }
    return reduce;
  }

  std::vector<Real> RandomPositions(int64_t count, int64_t highest) {
    std::vector<Real> positions(count);
    for (Real& position : positions) position = random_.Between(0, highest);
    return positions;
  }

  std::string AddPositions(const char* role, const Shape& shape, const std::vector<Real>& values) {
    const DType dtype = random_.OneOf({DType::kInt32, DType::kInt64});
    return AddInput(role, [&] { return HostTensor::Of(dtype, shape, values); });
  }

  Segment RandomSegment(const Shape& shape) {
    const int64_t axis = random_.Chance(0.5) ? 0 : AnyAxis(shape);
    Segment segment{.axis = MaybeNegative(axis, shape)};
    int64_t size = shape[axis];
    if (random_.Chance(0.35)) {
      const int64_t count = random_.Between(0, 2 * size);
      segment.indices = AddPositions("indices", {count}, RandomPositions(count, size - 1));
      size = count;
    }
    const int64_t count = Unusual(0.04) ? 0 : random_.LogUniform(size + 3);
    if (random_.Chance(0.3)) {
      std::vector<Real> ends = RandomPositions(2 * count, size);
      for (auto pair = ends.begin(); pair != ends.end(); pair += 2) std::sort(pair, pair + 2);
      segment.spans = AddPositions("spans", {count, 2}, ends);
    } else {
      std::vector<Real> ends = RandomPositions(count + 1, size);
      std::ranges::sort(ends);
      ends.front() = 0;
      ends.back() = size;
      segment.offsets = AddPositions("offsets", {count + 1}, ends);
    }
    return segment;
  }

  Step RandomStep(const TensorType& x) {
    Step step;
    step.fn = Unusual(0.9) || random_.Chance(0.15)
                  ? static_cast<Fn>(random_.Between(0, kFnNames.size() - 1))
                  : random_.OneOf({Fn::kMax, Fn::kMax, Fn::kMax, Fn::kMin, Fn::kMean, Fn::kMean,
                                   Fn::kMean, Fn::kSum, Fn::kArgmax, Fn::kVar});
    const double draw = random_.Uniform();
    if (x.shape.empty() || draw < 0.33) {
      step.geometry = RandomReduce(x.shape);
    } else if (draw < 0.78) {
      step.geometry = RandomPool(x.shape, step.fn);
    } else if (draw < (case_.steps.empty() ? 0.93 : 0.85)) {
      step.geometry = RandomSegment(x.shape);
    } else {
      const int64_t axis = random_.Chance(0.6) ? std::ssize(x.shape) - 1 : AnyAxis(x.shape);
      Normalize normalize{.axis = MaybeNegative(axis, x.shape)};
      if (x.shape[axis] > 0 && random_.Chance(0.3)) {
        normalize.keep_first = random_.Between(1, x.shape[axis]);
      }
      step.geometry = normalize;
      step.fn = random_.OneOf({Fn::kL1, Fn::kL2, Fn::kL2, Fn::kLp});
    }
    return step;
  }

  Shape OperandShape(const std::vector<AxisGroups>& axes) {
    Shape shape;
    for (const AxisGroups& axis : axes) shape.push_back(random_.Chance(0.2) ? 1 : axis.size);
    if (random_.Chance(0.6)) shape.resize(random_.Between(0, std::ssize(shape)));
    return shape;
  }

  void AddOptions(Step& step, const TensorType& x, const std::vector<AxisGroups>& axes) {
    const bool normalize = std::holds_alternative<Normalize>(step.geometry);
    if (step.fn == Fn::kLp || step.fn == Fn::kPowerMean) {
      step.p = random_.OneOf({0.5, 1.0, 1.5, 2.0, 3.0, 3.0, 4.0, 6.7, 20.0});
      if (Extreme(0.5)) step.p = random_.OneOf({0.01, 0.02, 0.1, 0.999, 7.9, 8.0, 8.1, 100.0, 1e4});
    }
    if ((normalize || step.fn == Fn::kPowerMean) && random_.Chance(0.3)) {
      step.eps = random_.OneOf({1e-30, 1e-3, 2.0});
      if (Extreme(0.5)) step.eps = random_.OneOf({0.0, 1e-300, 1e20, 1e300});
    }
    step.last_index = GivesIndex(step.fn) && random_.Chance(0.3);
    if (IsVariance(step.fn)) step.correction = random_.OneOf({0.0, 0.0, 0.0, 1.0, 1.0, 2.5});
    if (!normalize) AddSelectors(step, axes);
    if (!GivesValue(step.fn)) return;
    if (Unusual(0.25)) step.dtype = x.quantization ? FloatDType() : AnyDType();
    const DType result = ResultType(step, x).dtype;
    if (!IsFloat(result) && result != DType::kBool && random_.Chance(0.4)) {
      step.rounding = static_cast<Rounding>(random_.Between(0, 2));
    }
    if (!normalize && Unusual(0.2)) {
      step.fill = random_.OneOf<double>({0, -7.3, 2.6, 1e30, -INFINITY, NAN});
    }
    if (!normalize && Unusual(0.15)) step.min_count = random_.LogUniform(12);
  }

  // The options that say which elements take part, and how much.
  void AddSelectors(Step& step, const std::vector<AxisGroups>& axes) {
    step.skip_nan = Unusual(0.2);
    if (random_.Chance(plain_ ? 0.08 : 0.3)) {
      step.mask = AddInput("mask", [&] {
        return RandomMask({AnyDType(), OperandShape(axes)}, random_);
      });
    }
    const auto* pool = std::get_if<Pool>(&step.geometry);
    const bool is_sum = step.fn == Fn::kSum || step.fn == Fn::kSumSqrtN;
    if ((is_sum || step.fn == Fn::kMean || IsVariance(step.fn)) && step.correction == 0 &&
        (pool == nullptr || !pool->count_include_pad) && Unusual(0.4)) {
      step.weights = AddInput("weights", [&] {
        return RandomWeights({FloatDType(), OperandShape(axes)}, is_sum, random_);
      });
      if (Extreme(0.7)) Sharpen(case_.inputs[step.weights], random_);
    }
  }

  const CaseOptions& options_;
  Random random_;
  const bool plain_;
  Case case_;
};

}  // namespace

Case RandomCase(uint64_t seed, const CaseOptions& options) {
  return Generator(seed, options).Generate();
}

}  // namespace poolserve::test
