#include "kernels/cpu/tiling.h"

#include <algorithm>
#include <limits>

namespace poolserve::cpu {
namespace {

// Contiguous elements that a box keeps: enough for the prefetcher, which is this share of the
// budget, or failing that enough for any vector.
constexpr int64_t kLongRunsInBudget = 64;
constexpr int64_t kShortRun = 64;
// Overlapping windows may take a box this far past its budget, rather than be folded one by one.
constexpr int64_t kOverlapAllowance = 32;

bool IsSegments(const Axis& axis) { return axis.kind == Axis::Kind::kSegments; }

// The step that cuts `total` into as many pieces as `step` does, but evenly.
int64_t EvenStep(int64_t total, int64_t step, int64_t multiple) {
  if (step >= total) return step;
  const int64_t even = CeilDiv(total, CeilDiv(total, step));
  return even < multiple ? even : std::min(CeilDiv(even, multiple) * multiple, total);
}

}  // namespace

Tiling::Tiling(const Op& op, int64_t budget, int64_t joined_budget, bool picks)
    : op_(op),
      budget_(budget),
      joined_budget_(joined_budget),
      picks_(picks),
      long_run_(std::max<int64_t>(budget / kLongRunsInBudget, 1024)) {
  const size_t rank = op.axes.size();
  bool overlaps = false;
  for (size_t i = 0; i < rank; ++i) {
    const int64_t taps = IsSegments(op.axes[i]) ? op.axes[i].size : MostTaps(i);
    cuts_.push_back({std::max<int64_t>(op.axes[i].outputs, 1), std::max<int64_t>(taps, 1)});
    overlaps = overlaps || Overlaps(i);
  }
  const auto limit = static_cast<double>(budget);
  CutOutputs(long_run_, limit);
  if (overlaps) CutOutputs(kShortRun, 2 * limit);
  for (size_t i = 1; i < rank; ++i) {
    if (!Overlaps(i)) CutTaps(i, limit);
  }
  for (size_t i = 1; i < rank; ++i) {
    if (Overlaps(i)) Shrink(cuts_[i].outputs, 1, kOverlapAllowance * limit);
  }
  for (size_t i = 1; i < rank && SampleVolume() > kOverlapAllowance * limit; ++i) CutTaps(i, limit);
  Balance();
  const auto samples =
      static_cast<int64_t>(static_cast<double>(joined_budget) / std::max(SampleVolume(), 1.0));
  cuts_[0].outputs = std::clamp<int64_t>(samples, 1, cuts_[0].outputs);
  cuts_[0].outputs = EvenStep(op.axes[0].size, cuts_[0].outputs, rank == 1 ? kShortRun : 1);
}

int64_t Tiling::Extent(size_t axis) const {
  const Axis& a = op_.axes[axis];
  const auto [outputs, taps] = cuts_[axis];
  if (IsSegments(a)) return taps;
  if (!a.IsWindow()) {
    if (outputs == 1) return taps;
    const double span =
        static_cast<double>(a.size) / static_cast<double>(a.outputs) * static_cast<double>(outputs);
    return std::min(a.size, static_cast<int64_t>(span) + 3);
  }
  // Padding can move a picked tap by less than the dilation.
  const int64_t reach = picks_ ? a.dilation : (taps - 1) * a.dilation + 1;
  const int64_t extent = std::min(a.size, (outputs - 1) * a.stride + reach);
  // Taking a few unused elements too keeps the box contiguous.
  const bool uncut = outputs >= a.outputs && taps >= MostTaps(axis);
  return uncut && 2 * extent >= a.size && !op_.normalize ? a.size : extent;
}

double Tiling::SampleVolume() const {
  double volume = 1;
  for (size_t i = 1; i < cuts_.size(); ++i) {
    volume *= static_cast<double>(std::max(Extent(i), cuts_[i].outputs));
  }
  return volume;
}

int64_t Tiling::MaxChunks() const {
  int64_t chunks = 1;
  for (size_t i = 1; i < cuts_.size(); ++i) {
    chunks *= std::max<int64_t>(CeilDiv(std::min(MostTaps(i), op_.axes[i].size), cuts_[i].taps), 1);
  }
  return chunks;
}

double Tiling::BoxCount() const {
  auto boxes = static_cast<double>(MaxChunks());
  for (size_t i = 0; i < cuts_.size(); ++i) {
    const auto tiles = static_cast<double>(CeilDiv(op_.axes[i].outputs, cuts_[i].outputs));
    boxes = IsSegments(op_.axes[i])
                ? boxes * std::max(tiles / static_cast<double>(MaxChunks()), 1.0)
                : boxes * tiles;
  }
  return boxes;
}

bool Tiling::Overlaps(size_t axis) const {
  const Axis& a = op_.axes[axis];
  return !picks_ && a.IsWindow() && a.outputs > 1 && a.Reach() > a.stride;
}

// The length along `axis` at which a box still has runs of `run` elements.
int64_t Tiling::LeastLength(size_t axis, int64_t run) const {
  for (size_t i = axis + 1; i < cuts_.size(); ++i) {
    run = CeilDiv(run, std::max<int64_t>(Extent(i), 1));
  }
  return run;
}

// Lowers `value` until a box fits in `limit`, but not below `least`.
void Tiling::Shrink(int64_t& value, int64_t least, double limit) {
  if (value <= least || SampleVolume() <= limit) return;
  for (int64_t too_large = value; too_large - least > 1;) {
    value = least + (too_large - least) / 2;
    (SampleVolume() <= limit ? least : too_large) = value;
  }
  value = least;
}

void Tiling::CutOutputs(int64_t run, double budget) {
  for (size_t i = 1; i < cuts_.size(); ++i) {
    const Axis& a = op_.axes[i];
    const int64_t step = a.IsWindow() ? a.stride : CeilDiv(a.size, std::max<int64_t>(a.outputs, 1));
    int64_t least = CeilDiv(LeastLength(i, run), std::max<int64_t>(step, 1));
    // Neighbouring boxes share at most a third of their elements.
    if (Overlaps(i)) least = std::max(least, 2 * CeilDiv(a.Reach() - a.stride, a.stride));
    if (IsSegments(a)) least = std::max(least, static_cast<int64_t>(budget) / long_run_);
    Shrink(cuts_[i].outputs, least, budget);
  }
}

void Tiling::CutTaps(size_t axis, double budget) {
  const Axis& a = op_.axes[axis];
  Cut& cut = cuts_[axis];
  if (cut.taps <= 1 || SampleVolume() <= budget) return;
  if (!IsSegments(a)) cut.outputs = 1;
  Shrink(cut.taps, CeilDiv(LeastLength(axis, long_run_), a.dilation), budget);
  if (IsSegments(a)) cut.outputs = std::min(std::max<int64_t>(a.outputs, 1), cut.taps);
}

void Tiling::Balance() {
  for (size_t i = 1; i < cuts_.size(); ++i) {
    const Axis& a = op_.axes[i];
    if (IsSegments(a)) continue;
    const int64_t multiple = i + 1 == cuts_.size() ? kShortRun : 1;
    cuts_[i].outputs = EvenStep(a.outputs, cuts_[i].outputs, multiple);
    cuts_[i].taps = EvenStep(std::min(MostTaps(i), a.size), cuts_[i].taps, multiple);
  }
}

TileGrid::TileGrid(const Tiling& tiling, std::span<const Range> segments)
    : tiling_(tiling), op_(tiling.op()), segments_(segments.data()) {
  for (size_t i = 0; i < op_.axes.size(); ++i) {
    const int64_t outputs = op_.axes[i].outputs;
    const int64_t step = tiling.cut(i).outputs;
    counts_.push_back(step == outputs ? 1 : CeilDiv(outputs, step));
  }
  if (op_.segments) {
    const Tiling::Cut cut = tiling.cut(1);
    Range hull = {};
    int64_t taps = 0;  // Spans may overlap, and each costs its length.
    for (int64_t i = 0; i < std::ssize(segments); ++i) {
      const Band band = BandAt(1, i);
      const Range own = {band.first, band.first + band.taps};
      hull = {std::min(hull.begin, own.begin), std::max(hull.end, own.end)};
      taps += band.taps;
      if (i == 0 || hull.end - hull.begin > cut.taps || i - segment_cuts_.back() >= cut.outputs ||
          taps / kOverlapAllowance > cut.taps) {
        segment_cuts_.push_back(i);
        hull = own;
        taps = band.taps;
      }
      if (band.taps > cut.taps) max_chunks_ = std::max(max_chunks_, CeilDiv(band.taps, cut.taps));
    }
    counts_[1] = std::ssize(segment_cuts_);
    segment_cuts_.push_back(std::ssize(segments));
  } else {
    max_chunks_ = tiling.MaxChunks();
  }
  for (const int64_t count : counts_) size_ *= count;
}

Tile TileGrid::At(int64_t index) const {
  Tile tile;
  tile.axes.resize(counts_.size());
  for (size_t i = counts_.size(); i-- > 0;) {
    int64_t position = 0;
    if (counts_[i] > 1) {
      position = index % counts_[i];
      index /= counts_[i];
    }
    const int64_t step = tiling_.cut(i).outputs;
    tile.axes[i] =
        IsSegments(op_.axes[i])
            ? SpanOf(i, segment_cuts_[position],
                     segment_cuts_[position + 1] - segment_cuts_[position])
            : SpanOf(i, position * step, std::min(step, op_.axes[i].outputs - position * step));
    tile.outputs *= tile.axes[i].outputs;
    tile.chunks *= tile.axes[i].chunks;
  }
  return tile;
}

Box TileGrid::BoxOf(const Tile& tile, int64_t chunk) const {
  Box box;
  for (int64_t later_chunks = tile.chunks; const Tile::Span& span : tile.axes) {
    int64_t own_chunk = 0;
    if (span.chunks > 1) {
      later_chunks /= span.chunks;
      own_chunk = chunk / later_chunks % span.chunks;
    }
    AddSide(box.sides.size(), span, own_chunk, box);
  }
  return box;
}

// With `first` counted from the start of the axis.
Band TileGrid::BandAt(size_t axis, int64_t output) const {
  const Axis& a = op_.axes[axis];
  const Group group = a.GroupAt(output, segments_);
  Band band = {group.first, group.count, 1, group.count, group.padded_count};
  if (tiling_.picks() && group.count > 1) {
    if (op_.fn == Fn::kLast) band.first += (group.count - 1) * a.dilation;
    band.taps = 1;
  }
  return band;
}

Tile::Span TileGrid::SpanOf(size_t axis, int64_t begin, int64_t outputs) const {
  const int64_t most = tiling_.cut(axis).taps;
  if (outputs > 1 || most >= op_.axes[axis].kernel) return {begin, outputs, 1};
  return {begin, outputs, std::max<int64_t>(CeilDiv(BandAt(axis, begin).taps, most), 1)};
}

void TileGrid::AddSide(size_t axis, const Tile::Span& span, int64_t chunk, Box& box) const {
  const Axis& a = op_.axes[axis];
  const int64_t first_band = std::ssize(box.bands);
  Range hull = {span.begin, span.begin + span.outputs};
  int64_t window_start = 0;
  if (a.IsKept()) {
    box.bands.push_back({0, 1, span.outputs, 1, 1});
  } else {
    const Range interior = a.IsWindow() && span.outputs > 1 ? a.Interior() : Range{0, 0};
    const int64_t end = span.begin + span.outputs;
    hull = {std::numeric_limits<int64_t>::max(), 0};
    for (int64_t output = span.begin; output < end;) {
      Band band = BandAt(axis, output);
      if (output >= interior.begin && output < interior.end) {
        band.outputs = std::min(interior.end, end) - output;
      }
      if (span.chunks > 1) {
        const int64_t most = tiling_.cut(axis).taps;
        band.first += chunk * most * a.dilation;
        band.taps = std::min(most, band.taps - chunk * most);
      }
      if (band.taps > 0) {
        const int64_t last =
            band.first + (band.outputs - 1) * a.stride + (band.taps - 1) * a.dilation;
        hull = {std::min(hull.begin, band.first), std::max(hull.end, last + 1)};
      }
      box.bands.push_back(band);
      output += band.outputs;
    }
    if (hull.end == 0) hull.begin = 0;
    if (a.IsWindow() && span.outputs == a.outputs && span.chunks == 1 &&
        tiling_.Extent(axis) == a.size && !op_.normalize) {
      hull = {0, a.size};
    }
    for (auto band = box.bands.begin() + first_band; band != box.bands.end(); ++band) {
      band->first = band->taps > 0 ? band->first - hull.begin : 0;
    }
    if (a.IsWindow() && span.chunks == 1) {
      window_start = span.begin * a.stride - a.pad_before - hull.begin;
    }
  }
  box.corner.push_back(hull.begin);
  box.sides.push_back({hull.end - hull.begin, span.outputs, window_start, first_band,
                       std::ssize(box.bands) - first_band});
  box.volume *= hull.end - hull.begin;
}

}  // namespace poolserve::cpu
