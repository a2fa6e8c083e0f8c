#include "tests/support/groups.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/core/status_macros.h"

namespace poolserve::test {
namespace {

using Axes = std::vector<AxisGroups>;

absl::Status Need(bool condition, const char* cause) {
  return condition ? absl::OkStatus() : absl::InvalidArgumentError(cause);
}

Taps Interval(int64_t begin, int64_t end) {
  Taps taps{std::vector<int64_t>(end - begin)};
  std::iota(taps.positions.begin(), taps.positions.end(), begin);
  return taps;
}

IntList LastAxes(int64_t count) {
  IntList axes(count);
  std::iota(axes.begin(), axes.end(), -count);
  return axes;
}

absl::StatusOr<AxisGroups*> Claim(Axes& axes, int64_t axis) {
  const int64_t rank = std::ssize(axes);
  POOLSERVE_RETURN_IF_ERROR(Need(-rank <= axis && axis < rank, "an axis is out of range"));
  AxisGroups& claimed = axes[(axis + rank) % rank];
  POOLSERVE_RETURN_IF_ERROR(Need(!claimed.grouped, "an axis is repeated"));
  claimed.grouped = true;
  return &claimed;
}

absl::Status CutBins(int64_t bins, AxisGroups& axis) {
  POOLSERVE_RETURN_IF_ERROR(Need(bins >= 1 && axis.size >= 1, "adaptive sizes start at 1"));
  for (int64_t i = 0; i < bins; ++i) {
    axis.outputs.push_back(Interval(i * axis.size / bins, ((i + 1) * axis.size + bins - 1) / bins));
  }
  return absl::OkStatus();
}

absl::Status SlideWindow(const Pool& pool, size_t i, AxisGroups& axis) {
  const int64_t kernel = pool.kernel[i];
  const int64_t stride = pool.strides.empty() ? kernel : pool.strides[i];
  const int64_t dilation = pool.dilations.empty() ? 1 : pool.dilations[i];
  POOLSERVE_RETURN_IF_ERROR(
      Need(std::min({kernel, stride, dilation, axis.size}) >= 1, "window sizes start at 1"));
  const int64_t reach = dilation * (kernel - 1) + 1;
  int64_t before = pool.pads.empty() ? 0 : pool.pads[i];
  int64_t after = pool.pads.empty() ? 0 : pool.pads[i + pool.kernel.size()];
  if (pool.auto_pad) {
    const int64_t last_start = (axis.size - 1) / stride * stride;
    const int64_t total = std::max<int64_t>(last_start + reach - axis.size, 0);
    before = (total + (pool.auto_pad == AutoPad::kSameLower ? 1 : 0)) / 2;
    after = total - before;
  }
  POOLSERVE_RETURN_IF_ERROR(Need(std::min(before, after) >= 0 && std::max(before, after) < reach,
                                 "a pad must be smaller than the window"));
  const Real steps = static_cast<Real>(axis.size + before + after - reach) / stride;
  auto count = static_cast<int64_t>(pool.ceil_mode ? std::ceil(steps) : std::floor(steps)) + 1;
  if (pool.ceil_mode && (count - 1) * stride - before >= axis.size) --count;
  POOLSERVE_RETURN_IF_ERROR(Need(count >= 1, "the window does not fit"));
  for (int64_t output = 0; output < count; ++output) {
    // By bisection, since a window may be nearly all padding and of any length.
    const int64_t start = output * stride - before;
    const auto taps_below = [&](int64_t limit) {
      int64_t low = 0;
      for (int64_t high = kernel; low < high;) {
        const int64_t tap = std::midpoint(low, high);
        start + tap* dilation < limit ? low = tap + 1 : high = tap;
      }
      return low;
    };
    Taps& taps = axis.outputs.emplace_back();
    for (int64_t tap = taps_below(0), end = taps_below(axis.size); tap < end; ++tap) {
      taps.positions.push_back(start + tap * dilation);
    }
    taps.padding = taps_below(axis.size + after) - std::ssize(taps.positions);
  }
  return absl::OkStatus();
}

absl::Status Cut(const Pool& pool, const Inputs& /*inputs*/, Axes& axes) {
  const size_t count = std::max(pool.kernel.size(), pool.output_size.size());
  const auto fits = [](const IntList& list, size_t size) {
    return list.empty() || list.size() == size;
  };
  POOLSERVE_RETURN_IF_ERROR(Need(pool.kernel.empty() != pool.output_size.empty() &&
                                     fits(pool.axes, count) && fits(pool.strides, count) &&
                                     fits(pool.dilations, count) && fits(pool.pads, 2 * count),
                                 "the lists of a pool do not match"));
  const IntList named = pool.axes.empty() ? LastAxes(static_cast<int64_t>(count)) : pool.axes;
  for (size_t i = 0; i < count; ++i) {
    POOLSERVE_ASSIGN_OR_RETURN(AxisGroups * axis, Claim(axes, named[i]));
    POOLSERVE_RETURN_IF_ERROR(pool.kernel.empty() ? CutBins(pool.output_size[i], *axis)
                                                  : SlideWindow(pool, i, *axis));
  }
  return absl::OkStatus();
}

absl::Status Cut(const Reduce& reduce, const Inputs& /*inputs*/, Axes& axes) {
  for (const int64_t named : reduce.axes.empty() ? LastAxes(std::ssize(axes)) : reduce.axes) {
    POOLSERVE_ASSIGN_OR_RETURN(AxisGroups * axis, Claim(axes, named));
    axis->outputs = {Interval(0, axis->size)};
  }
  return absl::OkStatus();
}

absl::Status Cut(const Normalize& normalize, const Inputs& /*inputs*/, Axes& axes) {
  POOLSERVE_ASSIGN_OR_RETURN(AxisGroups * axis, Claim(axes, normalize.axis));
  const int64_t kept = normalize.keep_first.value_or(axis->size);
  POOLSERVE_RETURN_IF_ERROR(Need(0 <= kept && kept <= axis->size, "keep_first is out of range"));
  axis->outputs = {Interval(0, kept)};
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> ReadPositions(const Inputs& inputs, const std::string& name,
                                                   int64_t highest) {
  POOLSERVE_RETURN_IF_ERROR(Need(inputs.contains(name), "an input is missing"));
  const HostTensor& tensor = inputs.at(name);
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    POOLSERVE_RETURN_IF_ERROR(
        Need(0 <= tensor.Get(i) && tensor.Get(i) <= highest, "a position is out of range"));
    positions.push_back(static_cast<int64_t>(tensor.Get(i)));
  }
  return positions;
}

absl::Status Cut(const Segment& segment, const Inputs& inputs, Axes& axes) {
  POOLSERVE_ASSIGN_OR_RETURN(AxisGroups * axis, Claim(axes, segment.axis));
  if (!segment.indices.empty()) {
    POOLSERVE_ASSIGN_OR_RETURN(axis->rows, ReadPositions(inputs, segment.indices, axis->size - 1));
    axis->size = std::ssize(axis->rows);
  }
  const bool spans = segment.offsets.empty();
  POOLSERVE_ASSIGN_OR_RETURN(
      const auto ends, ReadPositions(inputs, spans ? segment.spans : segment.offsets, axis->size));
  POOLSERVE_RETURN_IF_ERROR(
      Need(spans || (!ends.empty() && ends.front() == 0 && ends.back() == axis->size),
           "offsets must cover the axis"));
  for (size_t i = 0; i + 1 < ends.size(); i += spans ? 2 : 1) {
    POOLSERVE_RETURN_IF_ERROR(Need(ends[i] <= ends[i + 1], "a segment is reversed"));
    axis->outputs.push_back(Interval(ends[i], ends[i + 1]));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Axes> FindGroups(const Step& step, const Shape& shape, const Inputs& inputs) {
  Axes axes;
  for (const int64_t length : shape) axes.push_back({.size = length});
  POOLSERVE_RETURN_IF_ERROR(
      std::visit([&](const auto& geometry) { return Cut(geometry, inputs, axes); }, step.geometry));
  for (AxisGroups& axis : axes) {
    for (int64_t i = 0; !axis.grouped && i < axis.size; ++i) axis.outputs.push_back({{i}});
  }
  return axes;
}

Shape ResultShape(const Step& step, const Axes& axes) {
  const auto* reduce = std::get_if<Reduce>(&step.geometry);
  Shape shape;
  for (const AxisGroups& axis : axes) {
    if (axis.grouped && std::holds_alternative<Normalize>(step.geometry)) {
      shape.push_back(std::ssize(axis.outputs[0].positions));
    } else if (!axis.grouped || reduce == nullptr || reduce->keepdims) {
      shape.push_back(std::ssize(axis.outputs));
    }
  }
  return shape;
}

}  // namespace poolserve::test
