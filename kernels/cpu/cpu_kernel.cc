#include "kernels/cpu/cpu_kernel.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "kernels/cpu/row_list.h"

namespace poolserve::cpu {
namespace {

// What a tile may keep in L2, and the cost of starting one, in elements.
constexpr int64_t kTileBytes = 256 << 10;
constexpr double kBoxOverhead = 1024;
// A tile that only reads through its data may be larger, which spreads the cost of starting it.
constexpr int64_t kRowListGrowth = 4;
constexpr int64_t kMostGrowth = 8;

int64_t StateBytes(const Recipe& recipe) {
  int64_t bytes = 0;
  for (const Channel& channel : recipe.channels) bytes += channel.state_bytes();
  return bytes;
}

// The scratch memory that each element of a box needs.
double ScratchPerElement(const Recipe& recipe) {
  const auto states = static_cast<double>(StateBytes(recipe));
  double bytes = 0;
  for (const Channel& channel : recipe.channels) {
    if (channel.term != Term::kElement) bytes += static_cast<double>(SizeOf(channel.load->input));
    if (channel.lifts) bytes += static_cast<double>(channel.state_bytes());
  }
  double left = 1;
  for (const Axis& axis : recipe.op->axes) {
    if (axis.IsKept()) continue;
    left *= std::min(static_cast<double>(axis.outputs) / static_cast<double>(axis.size + 1), 1.0);
    bytes += left * states;
  }
  return bytes;
}

Tiling MakeTiling(const Recipe& recipe, Schedules schedules) {
  const Op& op = *recipe.op;
  const int64_t of_x = kTileBytes / SizeOf(op.x_dtype);
  if (schedules == Schedules::kRowList) return {op, kRowListGrowth * of_x, of_x, recipe.picks};
  const bool one_pass =
      schedules == Schedules::kOnePass || std::ranges::count(op.axes, false, &Axis::IsKept) <= 1;
  const bool streams = one_pass && recipe.ReadsInPlace() && recipe.channels.size() == 1 &&
                       recipe.channels[0].merge->fields == 1;
  const double of_scratch = kTileBytes / std::max(ScratchPerElement(recipe), 1.0);
  const int64_t budget = streams ? of_x : std::min(of_x, static_cast<int64_t>(of_scratch));
  // Chunks of one long group cannot grow later, since they fix the order of additions.
  const bool reduces = std::ranges::all_of(
      op.axes, [](const Axis& axis) { return axis.IsKept() || axis.IsWhole(); });
  return {op, streams && reduces && !op.normalize ? 2 * budget : budget, budget, recipe.picks};
}

uint64_t NextId() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

}  // namespace

CpuKernel::CpuKernel(const Op& op, const SimdTarget& target, Schedules schedules)
    : recipe_(MakeRecipe(op, target, schedules == Schedules::kRowList)),
      tiling_(MakeTiling(recipe_, schedules)),
      id_(NextId()),
      lists_rows_(schedules == Schedules::kRowList) {
  PerAxis<int64_t> sizes;
  PerAxis<int64_t> results;
  for (const Axis& axis : op.axes) {
    sizes.push_back(axis.size);
    results.push_back(op.normalize && results.size() == 1 ? axis.kernel : axis.outputs);
  }
  data_strides_ = DenseStrides(sizes);
  if (op.segments) sizes[1] = op.segments->table_rows;
  x_strides_ = DenseStrides(sizes);
  result_strides_ = DenseStrides(results);
  if (recipe_.most_trusted_sum > 0) {
    scaled_ = std::make_unique<CpuKernel>(*this, MakeScaledRecipe(op, target));
  }
}

CpuKernel::CpuKernel(const CpuKernel& plain, Recipe scaled)
    : recipe_(std::move(scaled)),
      tiling_(plain.tiling_),
      id_(NextId()),
      lists_rows_(false),
      passes_{SeparablePasses(tiling_, recipe_.channels[0])},
      x_strides_(plain.x_strides_),
      data_strides_(plain.data_strides_) {}

bool CpuKernel::may_overread() const {
  return std::ranges::any_of(passes_, [](const Passes& passes) { return passes[0].may_overread; });
}

std::optional<Tiling> CpuKernel::GrownTiling(int64_t growth) const {
  if (!(lists_rows_ || recipe_.ReadsInPlace()) || op().normalize || op().segments ||
      tiling_.MaxChunks() > 1) {
    return std::nullopt;
  }
  const bool writes_results = recipe_.NeedsNoFinish() || (lists_rows_ && CanFinishRows(recipe_));
  // Only in a lone pass of these loops is no order of additions tied to where a box begins.
  const bool within_samples =
      writes_results && !lists_rows_ && passes_[0].size() == 1 && passes_[0][0].CanDivide();
  int64_t state_bytes = StateBytes(recipe_) * tiling_.cut(0).outputs;
  for (size_t i = 1; i < op().axes.size(); ++i) {
    if (!within_samples && tiling_.cut(i).outputs < op().axes[i].outputs) return std::nullopt;
    state_bytes *= tiling_.cut(i).outputs;
  }
  if (!writes_results)
    growth = std::min(growth, kTileBytes / 4 / std::max<int64_t>(state_bytes, 1));
  if (growth < 2) return std::nullopt;
  Tiling grown = tiling_.Grown(std::min(growth, kMostGrowth), within_samples);
  for (size_t i = 1; i < op().axes.size(); ++i) {
    if (grown.cut(i).outputs < tiling_.cut(i).outputs || grown.cut(i).taps != tiling_.cut(i).taps)
      return std::nullopt;
  }
  return grown;
}

void CpuKernel::SetPasses(absl::InlinedVector<Passes, 3> passes) {
  passes_ = std::move(passes);
  loops_divide_ = recipe_.IsPlainMean() && op().pad_value == 0 && tiling_.MaxChunks() == 1 &&
                  passes_[0].size() == 1 && passes_[0][0].CanDivide();
  if (loops_divide_) recipe_.formula = Formula::kStored;
}

int64_t CpuKernel::workspace_bytes() const {
  const double elements = tiling_.SampleVolume() * static_cast<double>(tiling_.cut(0).outputs);
  // A box that does not lie in one range is copied.
  double bytes = static_cast<double>(SizeOf(op().x_dtype)) + ScratchPerElement(recipe_);
  for (size_t i = 0; i < passes_.size(); ++i) {
    const auto ladders = std::ranges::count(passes_[i], Pass::Method::kLadder, &Pass::method);
    bytes += static_cast<double>(3 * ladders * recipe_.channels[i].state_bytes());
  }
  return static_cast<int64_t>(elements * bytes);
}

double CpuKernel::cost() const {
  double sample = tiling_.SampleVolume();
  for (const Passes& passes : passes_) {
    for (const Pass& pass : passes) sample = std::max(sample, pass.cost);
  }
  double results = 1;
  for (const Axis& axis : op().axes) results *= static_cast<double>(axis.outputs);
  const double box = sample * static_cast<double>(tiling_.cut(0).outputs) + kBoxOverhead;
  return has_results() ? tiling_.BoxCount() * box + results : 0;
}

PerAxis<int64_t> DenseStrides(PerAxis<int64_t> lengths) {
  int64_t stride = 1;
  for (size_t i = lengths.size(); i-- > 0;) stride *= std::exchange(lengths[i], stride);
  return lengths;
}

}  // namespace poolserve::cpu
