#include "kernels/opencl/vector_layout.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/opencl/device_kernel.h"

namespace poolserve::opencl {
namespace {

// A power of two. The lanes of a vector must share their mask and their weight.
int64_t MostLanes(const Op& op, int max_lanes) {
  int64_t lanes = std::min<int64_t>(max_lanes, 16 / SizeOf(op.x_dtype));
  for (const std::optional<Broadcast>* operand : {&op.mask, &op.weights}) {
    if (!*operand) continue;
    const Broadcast::Dim innermost = (*operand)->dims.back();
    lanes = innermost.stride == 0 ? std::gcd(lanes, innermost.size) : 1;
  }
  return lanes;
}

}  // namespace

int64_t VectorLayout::Items() const {
  int64_t items = columns;
  for (const Axis& axis : axes) items *= axis.outputs;
  return items;
}

void VectorLayout::WriteTo(Params& params) const {
  params.traits.rank = static_cast<uint8_t>(axes.size());
  params.traits.lanes = static_cast<uint8_t>(lanes);
  params.traits.lane_group = static_cast<uint8_t>(lane_group);
  params.columns = MakeDivisor(columns);
  params.items = Items();
  params.lane_index_stride = lane_index_stride;
  params.column_index_stride = column_index_stride;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    params.axes[i] = {.outputs = MakeDivisor(axis.outputs),
                      .size = axis.size,
                      .kernel_size = axis.kernel,
                      .stride = axis.stride,
                      .dilation = axis.dilation,
                      .pad_before = axis.pad_before,
                      .pad_after = axis.pad_after,
                      .index_stride = axis.index_stride,
                      .kind = static_cast<int32_t>(axis.kind)};
  }
}

VectorLayout AcrossColumns(const Op& op, int max_lanes) {
  VectorLayout layout{.axes = {op.axes.begin() + 1, op.axes.end()}};
  if (layout.axes.empty()) layout.axes.push_back(Axis::Kept(1));
  const Axis last = layout.axes.back();
  if (layout.axes.size() > 1 && last.IsKept() && last.index_stride == 0) {
    layout.axes.pop_back();
    layout.lanes = static_cast<int>(std::gcd(MostLanes(op, max_lanes), last.size));
    layout.columns = last.size / layout.lanes;
  }
  return layout;
}

VectorLayout WidestLayout(const Op& op, int max_lanes) {
  VectorLayout layout = AcrossColumns(op, max_lanes);
  Axis& last = layout.axes.back();
  if (layout.columns * layout.lanes != 1 || !last.IsUnpadded() || last.dilation != 1) return layout;
  int64_t lanes = std::gcd(MostLanes(op, max_lanes), last.size);
  layout.lane_index_stride = last.index_stride;

  const bool holds_whole_windows = last.kernel > 0 && last.kernel < lanes &&
                                   lanes % last.kernel == 0 && last.stride == last.kernel &&
                                   last.outputs * last.kernel == last.size && !op.normalize;
  if (holds_whole_windows) {
    layout.lane_group = static_cast<int>(last.kernel);
    layout.columns = last.size / lanes;
    layout.column_index_stride = last.index_stride * lanes;
    last = Axis::Kept(1);
    if (layout.axes.size() > 1) layout.axes.pop_back();
  } else {
    lanes = std::gcd(lanes, std::gcd(last.kernel, last.stride));
    layout.lane_group = static_cast<int>(lanes);
    last.size /= lanes;
    last.kernel /= lanes;
    last.stride /= lanes;
    last.index_stride *= lanes;
  }
  layout.lanes = static_cast<int>(lanes);
  return layout;
}

}  // namespace poolserve::opencl
