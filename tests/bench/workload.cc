#include "tests/bench/workload.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <stdexcept>

#include "nlohmann/json.hpp"
#include "tests/support/groups.h"
#include "tests/support/random_data.h"

namespace poolserve::test {
namespace {

using Json = nlohmann::json;

// Takes the fields of an object one by one, so that any left over can be refused.
class Reader {
 public:
  explicit Reader(Json object) : rest_(std::move(object)) {}

  std::optional<Json> Take(const char* key) {
    if (!rest_.contains(key)) return std::nullopt;
    Json value = rest_[key];
    rest_.erase(key);
    return value;
  }
  template <typename T>
  Reader& Field(const char* key, T& field) {
    if (const auto json = Take(key)) field = json->get<T>();
    return *this;
  }
  Reader& Field(const char* key, std::optional<double>& field) {
    if (const auto json = Take(key)) field = json->get<double>();
    return *this;
  }
  template <typename Enum, typename Names>
  std::optional<Enum> Choice(const char* key, const Names& names) {
    const auto json = Take(key);
    if (!json) return std::nullopt;
    const auto found = std::find(names.begin(), names.end(), json->get<std::string>());
    if (found == names.end()) throw std::invalid_argument("unknown name " + json->dump());
    return static_cast<Enum>(found - names.begin());
  }
  std::optional<DType> TakeDType() {
    std::array<std::string_view, kDTypes.size()> names;
    std::ranges::transform(kDTypes, names.begin(), &DTypeInfo::name);
    return Choice<DType>("dtype", names);
  }
  void Finish() const {
    if (!rest_.empty()) throw std::invalid_argument("unknown fields " + rest_.dump());
  }

 private:
  Json rest_;
};

Step ParseStep(const Json& json) {
  Reader reader(json);
  Step step{.fn = reader.Choice<Fn>("fn", kFnNames).value(), .dtype = reader.TakeDType()};
  if (const auto fields = reader.Take("pool")) {
    Pool& pool = step.geometry.emplace<Pool>();
    Reader inner(*fields);
    inner.Field("kernel", pool.kernel).Field("strides", pool.strides).Field("pads", pool.pads);
    inner.Field("dilations", pool.dilations).Field("ceil_mode", pool.ceil_mode);
    inner.Field("count_include_pad", pool.count_include_pad).Field("axes", pool.axes);
    inner.Field("output_size", pool.output_size).Finish();
  }
  if (const auto fields = reader.Take("reduce")) {
    Reduce& reduce = step.geometry.emplace<Reduce>();
    Reader(*fields).Field("axes", reduce.axes).Field("keepdims", reduce.keepdims).Finish();
  }
  if (const auto fields = reader.Take("segment")) {
    Segment& segment = step.geometry.emplace<Segment>();
    Reader(*fields).Field("axis", segment.axis).Field("offsets", segment.offsets).Finish();
  }
  if (const auto fields = reader.Take("normalize")) {
    Reader(*fields).Field("axis", step.geometry.emplace<Normalize>().axis).Finish();
  }
  reader.Field("mask", step.mask).Field("weights", step.weights).Field("skip_nan", step.skip_nan);
  reader.Field("last_index", step.last_index).Field("correction", step.correction);
  reader.Field("p", step.p).Field("eps", step.eps).Finish();
  return step;
}

HostTensor RandomTensor(const TensorType& type, Random& random) {
  // Repeating a block keeps set-up quick. Its length is prime, so that no two rows match.
  constexpr int64_t kBlock = 131071;
  HostTensor tensor = HostTensor::Zeros(type);
  const auto lowest = static_cast<int64_t>(std::max<Real>(Lowest(type.dtype), -1000));
  const auto highest = static_cast<int64_t>(std::min<Real>(Highest(type.dtype), 1000));
  for (int64_t i = 0, end = std::min(tensor.size(), kBlock); i < end; ++i) {
    tensor.Set(i, IsFloat(type.dtype) ? Real{random.Normal()} : random.Between(lowest, highest));
  }
  const size_t block = kBlock * SizeOf(type.dtype);
  for (size_t at = block; at < tensor.bytes.size(); at += block) {
    std::memcpy(&tensor.bytes[at], tensor.bytes.data(), std::min(block, tensor.bytes.size() - at));
  }
  return tensor;
}

HostTensor RandomOffsets(int64_t rows, Random& random) {
  std::vector<Real> offsets = {0};
  while (offsets.back() < rows) {
    offsets.push_back(std::min<Real>(offsets.back() + random.Between(1, 127), rows));
  }
  return HostTensor::Of(DType::kInt64, {std::ssize(offsets)}, offsets);
}

}  // namespace

Workload ParseWorkload(const std::string& line) {
  Workload workload;
  std::vector<Json> steps;
  Reader reader(Json::parse(line));
  workload.x.dtype = reader.TakeDType().value();
  reader.Field("name", workload.name).Field("shape", workload.x.shape).Field("steps", steps);
  reader.Finish();
  std::ranges::transform(steps, std::back_inserter(workload.steps), ParseStep);
  return workload;
}

std::vector<Workload> ReadWorkloads(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::invalid_argument("cannot open " + path);
  std::vector<Workload> workloads;
  for (std::string line; std::getline(file >> std::ws, line);) {
    workloads.push_back(ParseWorkload(line));
  }
  return workloads;
}

Inputs MakeInputs(const Workload& workload) {
  Random random(1);
  Inputs inputs;
  inputs["x"] = RandomTensor(workload.x, random);
  const Step& step = workload.steps.at(0);
  Shape shape = workload.x.shape;
  if (const auto* segment = std::get_if<Segment>(&step.geometry)) {
    const int64_t axis = segment->axis < 0 ? segment->axis + std::ssize(shape) : segment->axis;
    inputs[segment->offsets] = RandomOffsets(shape.at(axis), random);
  }
  if (step.mask.empty() && step.weights.empty()) return inputs;
  const std::vector<AxisGroups> axes = FindGroups(step, shape, inputs).value();
  while (!shape.empty() && !axes[shape.size() - 1].grouped) shape.pop_back();
  if (!step.mask.empty()) inputs[step.mask] = HostTensor::Of(DType::kInt64, shape, {1});
  if (!step.weights.empty()) inputs[step.weights] = HostTensor::Of(DType::kFloat32, shape, {1});
  return inputs;
}

}  // namespace poolserve::test
