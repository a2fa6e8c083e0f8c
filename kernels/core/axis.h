// How one axis is cut into groups. The only place that knows window bounds and divisors.

#ifndef POOLSERVE_KERNELS_CORE_AXIS_H_
#define POOLSERVE_KERNELS_CORE_AXIS_H_

#include <algorithm>
#include <cstdint>

namespace poolserve {

// For a >= 0 and b > 0.
constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A segment: the positions from `begin` up to `end`.
struct Range {
  int64_t begin;
  int64_t end;
};

// The taps of one output that are real elements: first, first + dilation, ...
struct Group {
  int64_t first;
  int64_t count;
  int64_t padded_count;  // With the declared padding, but without the overhang of ceil_mode.
};

// A kept axis is a window of one element, and an axis folded whole is one window over all of it.
struct Axis {
  enum class Kind : uint8_t { kWindow, kAdaptive, kSegments };

  static Axis Kept(int64_t size) { return {.size = size, .outputs = size}; }
  static Axis Whole(int64_t size) {
    return {.size = size, .outputs = 1, .kernel = size, .stride = std::max<int64_t>(size, 1)};
  }

  Kind kind = Kind::kWindow;
  int64_t size = 1;
  int64_t outputs = 1;
  int64_t kernel = 1;  // For the other kinds, a bound on the length of a group.
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  // What one step along this axis adds to an element's position in its group. Set on the grouped
  // axes of argmax, argmin, first and last, and 0 everywhere else.
  int64_t index_stride = 0;

  bool IsWindow() const { return kind == Kind::kWindow; }
  bool IsUnpadded() const { return IsWindow() && pad_before == 0 && pad_after == 0; }
  bool IsKept() const { return IsUnpadded() && kernel == 1 && stride == 1 && outputs == size; }
  bool IsWhole() const { return IsUnpadded() && kernel == size && outputs == 1 && dilation == 1; }
  int64_t Reach() const { return dilation * (kernel - 1) + 1; }

  // `segments` is read for Kind::kSegments alone, and has `outputs` entries.
  Group GroupAt(int64_t output, const Range* segments) const {
    if (kind == Kind::kSegments) {
      const int64_t count = segments[output].end - segments[output].begin;
      return {segments[output].begin, count, count};
    }
    if (kind == Kind::kAdaptive) {
      __extension__ using Wide = unsigned __int128;
      const auto first = static_cast<int64_t>(Wide(output) * size / outputs);
      const auto end = static_cast<int64_t>((Wide(output + 1) * size + outputs - 1) / outputs);
      return {first, end - first, end - first};
    }
    const int64_t start = output * stride - pad_before;
    if (start >= 0 && start + Reach() <= size) return {start, kernel, kernel};
    const auto taps_before = [&](int64_t position) {
      const int64_t distance = std::max<int64_t>(position - start, 0);
      return std::min(kernel, dilation == 1 ? distance : CeilDiv(distance, dilation));
    };
    const int64_t skipped = taps_before(0);
    const int64_t count = taps_before(size) - skipped;
    return {count > 0 ? start + skipped * dilation : 0, count, taps_before(size + pad_after)};
  }

  // The outputs of a window axis whose every tap is real.
  Range Interior() const {
    const int64_t begin = std::min(CeilDiv(pad_before, stride), outputs);
    const int64_t room = size + pad_before - Reach();
    return {begin, room < 0 ? begin : std::clamp(room / stride + 1, begin, outputs)};
  }
};

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CORE_AXIS_H_
