#include "kernels/cpu/box_program.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <list>

namespace poolserve::cpu {
namespace {

constexpr size_t kMostCachedPrograms = 32;
constexpr int64_t kMostCachedBytes = 4 << 20;

// Joins one value for each output of each axis into one for each output of a sample. Leading axes
// with one value throughout only repeat the rest, and are left out of the period.
template <class ValueOf, class Join>
std::vector<double> Tabulate(const Box& box, double neutral, ValueOf value_of, Join join) {
  std::vector<double> table = {neutral};
  std::vector<double> values;
  for (size_t axis = 0; axis < box.sides.size(); ++axis) {
    values.clear();
    for (const Band& band : box.BandsOf(axis)) {
      // Only ranks vary within a band.
      const bool alike = box.sides[axis].bands == 1 && table.size() == 1 &&
                         value_of(axis, band, 0, 0) == value_of(axis, band, 1, 1);
      for (int64_t i = 0; i < (alike ? 1 : band.outputs); ++i) {
        values.push_back(value_of(axis, band, i, std::ssize(values)));
      }
    }
    std::vector<double> joined;
    joined.reserve(table.size() * values.size());
    for (const double outer : table) {
      for (const double value : values) joined.push_back(join(outer, value));
    }
    table = std::move(joined);
  }
  return table;
}

std::vector<double> TabulateCounts(const Box& box, int64_t Band::*count) {
  const auto value_of = [&](size_t, const Band& band, int64_t, int64_t) {
    return static_cast<double>(band.*count);
  };
  return Tabulate(box, 1, value_of, std::multiplies());
}

std::vector<double> TabulateOrigins(const CpuKernel& kernel, const Box& box) {
  uint32_t padded_axes = 0;
  for (const Pass& pass : kernel.passes(0)) {
    if (pass.RanksPadding()) padded_axes |= 1U << pass.LastAxis();
  }
  const auto value_of = [&](size_t axis, const Band& band, int64_t in_band, int64_t in_box) {
    const Axis& a = kernel.op().axes[axis];
    const int64_t position = (padded_axes >> axis & 1) != 0
                                 ? box.sides[axis].window_start + in_box * a.stride
                                 : band.first + in_band * a.stride;
    return static_cast<double>(position) *
           static_cast<double>(RankStride(kernel.recipe().channels[0], a));
  };
  return Tabulate(box, 0, value_of, std::plus());
}

void AddTables(const CpuKernel& kernel, const Box& box, BoxProgram& program) {
  const Recipe& recipe = kernel.recipe();
  int64_t outputs = 1;
  for (const Box::Side& side : box.sides) outputs *= side.outputs;
  if (recipe.NeedsCounts() && !recipe.Has(Channel::Role::kCounts)) {
    program.counts = {kernel.target(), recipe.real, TabulateCounts(box, &Band::count), outputs};
  }
  if (kernel.op().count_include_pad && !kernel.loops_divide()) {
    std::vector<double> pads = TabulateCounts(box, &Band::padded_count);
    std::ranges::transform(pads, TabulateCounts(box, &Band::count), pads.begin(), std::minus());
    program.pads = {kernel.target(), recipe.real, std::move(pads), outputs};
  }
  if (!kernel.lists_rows() && !recipe.channels.empty() && recipe.channels[0].merge->ranked) {
    program.origins = {kernel.target(), recipe.channels[0].merge->lane,
                       TabulateOrigins(kernel, box), outputs};
  }
}

BoxProgram MakeProgram(const CpuKernel& kernel, const Box& box, bool dense) {
  BoxProgram program;
  AddTables(kernel, box, program);
  if (box.volume == 0 || kernel.lists_rows()) return program;
  PerAxis<int64_t> lengths;
  for (const Box::Side& side : box.sides) lengths.push_back(side.length);
  const PerAxis<int64_t> dense_strides = DenseStrides(lengths);
  const auto& channels = kernel.recipe().channels;
  for (size_t i = 0; i < channels.size(); ++i) {
    std::optional<Schedule> schedule = Schedule::Make(
        kernel.op(), channels[i], kernel.passes(i), box,
        dense ? std::span(dense_strides) : kernel.x_strides(), kernel.loops_divide());
    if (!schedule) return {};
    program.overreads = program.overreads || schedule->overreads();
    program.schedules.push_back(*std::move(schedule));
  }
  return program;
}

template <class Container>
bool HaveSameBytes(const Container& a, const Container& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(a[0])) == 0;
}

struct CachedProgram {
  uint64_t kernel;
  bool dense;
  Box box;
  std::shared_ptr<const BoxProgram> program;
  int64_t bytes;
};

}  // namespace

OutputTable::OutputTable(const SimdTarget& target, DType dtype, std::vector<double> period,
                         int64_t outputs)
    : period_(std::ssize(period)), element_bytes_(SizeOf(dtype)) {
  const int64_t length = std::min(outputs, period_ + kFinishPiece);
  period.resize(length);
  for (int64_t i = period_; i < length; ++i) period[i] = period[i - period_];
  bytes_.resize(length * element_bytes_ + kMaxVectorBytes);
  target.Convert(DType::kFloat64, period.data(), dtype, bytes_.data(), length);
}

std::shared_ptr<const BoxProgram> ProgramFor(const CpuKernel& kernel, const Box& box, bool dense) {
  thread_local std::list<CachedProgram> cache;  // Most recently used first.
  thread_local int64_t cached_bytes = 0;
  const auto found = std::ranges::find_if(cache, [&](const CachedProgram& entry) {
    return entry.kernel == kernel.id() && entry.dense == dense &&
           HaveSameBytes(entry.box.sides, box.sides) && HaveSameBytes(entry.box.bands, box.bands);
  });
  if (found != cache.end()) {
    cache.splice(cache.begin(), cache, found);
    return found->program;
  }
  auto program = std::make_shared<const BoxProgram>(MakeProgram(kernel, box, dense));
  int64_t bytes = std::ssize(box.bands) * static_cast<int64_t>(sizeof(Band)) +
                  program->counts.size_bytes() + program->pads.size_bytes() +
                  program->origins.size_bytes();
  for (const Schedule& schedule : program->schedules) bytes += schedule.table_bytes();
  cache.push_front({kernel.id(), dense, box, program, bytes});
  cached_bytes += bytes;
  while (cache.size() > kMostCachedPrograms || cached_bytes > kMostCachedBytes) {
    cached_bytes -= cache.back().bytes;
    cache.pop_back();
  }
  return program;
}

}  // namespace poolserve::cpu
