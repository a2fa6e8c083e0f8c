#include "kernels/opencl/window_passes.h"

#include <algorithm>

#include "kernels/core/status_macros.h"
#include "kernels/opencl/arithmetic.h"
#include "kernels/opencl/vector_layout.h"

namespace poolserve::opencl {
namespace {

constexpr int64_t kLargestStripWindow = 5;
// Leaves room for several work-groups on a compute unit.
constexpr int64_t kMostTileBytes = 24 << 10;
// Eight floats are one sector of a GPU's cache.
constexpr int64_t kTileColumns = 8;
constexpr int64_t kTileOutputs = 2048;
// With fewer taps than this on each element, a second read from the cache is the cheaper way.
constexpr double kOverlapWorthATile = 4;

// Windows over one or two axes, as two axes: down and across.
absl::StatusOr<VectorLayout> PlaneLayout(const Op& op, int max_lanes, Params& params) {
  VectorLayout layout = AcrossColumns(op, max_lanes);
  const auto slides = [](const Axis& axis) { return axis.IsWindow() && axis.dilation == 1; };
  if (layout.axes.size() > 2 || !std::ranges::all_of(layout.axes, slides)) {
    return absl::FailedPreconditionError("it takes undilated windows on one or two adjacent axes");
  }
  if (layout.axes.size() == 1) layout.axes.insert(layout.axes.begin(), Axis::Kept(1));
  if (layout.axes[0].size == 0 || layout.axes[1].size == 0) {
    return absl::FailedPreconditionError("the groups are empty");
  }
  if (params.traits.extras) {
    return absl::FailedPreconditionError("it takes no mask, weights, skip_nan or scale");
  }
  SimplifySum(static_cast<double>(layout.axes[0].kernel + layout.axes[1].kernel), params);
  if (params.traits.reducer > kCompensatedSum) {
    return absl::FailedPreconditionError("it takes maxima, minima and sums that a float holds");
  }
  layout.WriteTo(params);
  return layout;
}

// How many windows an element lies in.
double Overlap(const VectorLayout& layout) {
  double overlap = 1;
  for (const Axis& axis : layout.axes) {
    overlap *= static_cast<double>(std::min(axis.kernel, axis.size) * axis.outputs) /
               static_cast<double>(axis.size);
  }
  return overlap;
}

int64_t Covered(const Axis& axis, int64_t outputs) {
  return (outputs - 1) * axis.stride + axis.kernel;
}

}  // namespace

absl::Status AddStripPass(const Op& op, Params params, const DeviceLimits& limits,
                          DeviceKernel& kernel) {
  POOLSERVE_ASSIGN_OR_RETURN(const VectorLayout layout, PlaneLayout(op, kMaxStripLanes, params));
  const Axis& down = layout.axes[0];
  const Axis& across = layout.axes[1];
  if (std::max({down.kernel, down.stride, across.kernel}) > kLargestStripWindow) {
    return absl::FailedPreconditionError("it takes windows of up to 5 by 5");
  }
  if (down.outputs < kStripRows - 1) {
    kernel.why_not = "there are too few rows to fill a strip";
  } else if (Overlap(layout) <= 1 && WidestLayout(op, kMaxLanes).lanes > layout.lanes) {
    kernel.why_not = "the windows do not overlap, and wider loads can hold them";
  }
  params.traits.window_rows = static_cast<uint8_t>(down.kernel);
  params.traits.window_cols = static_cast<uint8_t>(across.kernel);
  params.traits.row_stride = static_cast<uint8_t>(down.stride);
  params.strips = MakeDivisor(CeilDiv(down.outputs, kStripRows));
  params.items = params.strips.value * across.outputs * layout.columns;
  kernel.passes.push_back({Source::kStrip, params, limits.max_group_size});
  kernel.work += static_cast<double>(kernel.samples * params.items * layout.lanes) *
                 static_cast<double>(Covered(down, kStripRows) * across.kernel);
  return absl::OkStatus();
}

absl::Status AddTilePass(const Op& op, Params params, const DeviceLimits& limits,
                         DeviceKernel& kernel) {
  POOLSERVE_ASSIGN_OR_RETURN(const VectorLayout layout, PlaneLayout(op, 1, params));
  const Axis& down = layout.axes[0];
  const Axis& across = layout.axes[1];
  const auto room = static_cast<double>(std::min(kMostTileBytes, limits.local_bytes / 4 * 3));
  const int64_t columns = std::min(layout.columns, kTileColumns);
  int64_t rows = down.outputs;
  int64_t cols = across.outputs;
  const auto bytes = [&] {
    return 4 * static_cast<double>(Covered(down, rows)) *
           static_cast<double>(Covered(across, cols) + cols) * static_cast<double>(columns);
  };
  while (rows * cols > 1 && (bytes() > room || rows * cols * columns > kTileOutputs)) {
    // Long rows keep the loads coalesced.
    int64_t& longer = 2 * rows >= cols && rows > 1 ? rows : cols;
    longer = CeilDiv(longer, 2);
  }
  if (bytes() > room) return absl::FailedPreconditionError("a window does not fit local memory");
  const int64_t samples = std::clamp<int64_t>(kTileOutputs / (rows * cols * columns), 1,
                                              static_cast<int64_t>(room / bytes()));
  if (Overlap(layout) <= kOverlapWorthATile) {
    kernel.why_not = "the windows overlap too little";
  } else if (samples * rows * cols * columns < limits.max_group_size / 2) {
    kernel.why_not = "a tile would have too few outputs for a work-group";
  }
  params.tile = {.in_rows = MakeDivisor(Covered(down, rows)),
                 .in_cols = MakeDivisor(Covered(across, cols)),
                 .out_rows = MakeDivisor(rows),
                 .out_cols = MakeDivisor(cols),
                 .columns = MakeDivisor(columns),
                 .samples = samples,
                 .tiles_down = CeilDiv(down.outputs, rows),
                 .tiles_across = CeilDiv(across.outputs, cols),
                 .tiles_deep = CeilDiv(layout.columns, columns)};
  params.items = params.tile.tiles_down * params.tile.tiles_across * params.tile.tiles_deep;
  kernel.passes.push_back({Source::kTile, params, limits.max_group_size});
  const int64_t folds = Covered(down, rows) * cols * across.kernel + rows * cols * down.kernel;
  kernel.work +=
      static_cast<double>(kernel.samples * params.items) * static_cast<double>(folds * columns);
  return absl::OkStatus();
}

}  // namespace poolserve::opencl
