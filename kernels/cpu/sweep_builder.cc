#include "kernels/cpu/sweep_builder.h"

#include <algorithm>
#include <map>

#include "kernels/cpu/permute_table.h"

namespace poolserve::cpu {
namespace {

// Drops and merges the axes that the pass leaves alone, and takes off the contiguous ones at the
// end. Returns how many elements those hold.
int64_t TakeWidth(Dims& dims) {
  Dims merged;
  for (const Dim& dim : dims) {
    if (!dim.IsFolded() && dim.outputs == 1) continue;
    if (!dim.IsFolded() && !merged.empty() && !merged.back().IsFolded() &&
        merged.back().stride == dim.outputs * dim.stride) {
      merged.back() = {.outputs = merged.back().outputs * dim.outputs, .stride = dim.stride};
    } else {
      merged.push_back(dim);
    }
  }
  dims = std::move(merged);
  if (dims.empty() || dims.back().IsFolded() || dims.back().stride != 1) return 1;
  const int64_t width = dims.back().outputs;
  dims.pop_back();
  return width;
}

// Lists the strips of an array whose rows have `width` outputs, and the taps of each.
class StripLister {
 public:
  StripLister(Dims dims, int64_t width, bool lists_taps, Sweep& sweep)
      : dims_(std::move(dims)), width_(width), lists_taps_(lists_taps), sweep_(sweep) {
    sweep_.outputs = width;
    for (const Dim& dim : dims_) sweep_.outputs *= dim.outputs;
    if (dims_.size() > 1 && !dims_[0].IsFolded()) {
      sweep_.slices = dims_[0].outputs;
      sweep_.slice_step = dims_[0].stride;
      dims_.erase(dims_.begin());
    }
    if (dims_.empty()) dims_.emplace_back();
    taps_.resize(dims_.size());
    outermost_folded_ = std::ranges::find_if(dims_, &Dim::IsFolded) - dims_.begin();
    if (outermost_folded_ < dims_.size()) {
      most_outer_taps_ = std::ranges::max(dims_[outermost_folded_].bands, {}, &Band::taps).taps;
    }
    List(0, 0, 1);
  }

 private:
  void List(size_t axis, int64_t src, double divisor) {
    const Dim& dim = dims_[axis];
    const Band unfolded = {0, 1, dim.outputs, 1, 1};
    const int64_t step = dim.step * dim.stride;
    for (const Band& band : dim.IsFolded() ? dim.bands : std::span(&unfolded, 1)) {
      taps_[axis] = band.taps;
      const int64_t first = src + band.first * dim.stride;
      if (axis + 1 < dims_.size()) {
        for (int64_t i = 0; i < band.outputs; ++i) {
          List(axis + 1, first + i * step, divisor * dim.Divisor(band));
        }
        continue;
      }
      int64_t taps = 1;
      for (const int64_t count : taps_) taps *= count;
      sweep_.strips.push_back({.src = first,
                               .rows = band.outputs,
                               .row_step = band.outputs > 1 ? step : 0,
                               .width = width_,
                               .first_tap = lists_taps_ && taps > 0 ? FindTaps() : 0,
                               .taps = taps,
                               .divisor = divisor * dim.Divisor(band)});
    }
  }

  // Fewer taps on the outermost folded axis are a prefix of more, so those strips share a list.
  int64_t FindTaps() {
    PerAxis<int64_t> counts = taps_;
    if (outermost_folded_ < dims_.size()) counts[outermost_folded_] = most_outer_taps_;
    const auto [found, is_new] = lists_.try_emplace(counts, std::ssize(sweep_.taps));
    if (is_new) AppendTaps(counts, 0, {.ahead = 1});
    return found->second;
  }

  void AppendTaps(const PerAxis<int64_t>& counts, size_t axis, const Tap& tap) {
    if (axis == dims_.size()) return sweep_.taps.push_back(tap);
    const Dim& dim = dims_[axis];
    for (int64_t t = 0; t < counts[axis]; ++t) {
      // A window meets its last taps first: earlier windows have read the others.
      const bool is_new = (counts[axis] - 1 - t) * dim.dilation < dim.step;
      AppendTaps(counts, axis + 1,
                 {.offset = tap.offset + t * dim.dilation * dim.stride,
                  .rank = tap.rank + t * dim.rank_step,
                  .ahead = is_new ? tap.ahead : 0});
    }
  }

  Dims dims_;
  const int64_t width_;
  const bool lists_taps_;
  Sweep& sweep_;
  size_t outermost_folded_;
  int64_t most_outer_taps_ = 1;
  PerAxis<int64_t> taps_;  // Of the strip being listed.
  std::map<PerAxis<int64_t>, int64_t> lists_;
};

// Takes the channels off `dims`, which then ends with the line's axis.
bool TakeChannels(Dims& dims, Sweep& sweep) {
  sweep.inner = TakeWidth(dims);
  sweep.rank_step = dims.back().rank_step;
  return dims.back().IsFolded() && dims.back().stride == sweep.inner;
}

}  // namespace

void PrefetchNextTurn(std::span<Tap> taps, int64_t streams) {
  for (int64_t t = 0; t < std::ssize(taps); ++t) {
    // After the last turn, the next list most likely goes on as this one did.
    taps[t].ahead = t + streams < std::ssize(taps) ? taps[t + streams].offset - taps[t].offset
                    : t >= streams                 ? taps[t - streams].ahead
                                                   : 0;
  }
}

Sweep BuildLanesSweep(Dims dims, int64_t lanes, int64_t ahead) {
  Sweep sweep;
  const int64_t width = TakeWidth(dims);
  StripLister(std::move(dims), width, true, sweep);
  for (Tap& tap : sweep.taps) tap.ahead *= ahead;
  for (Strip& strip : sweep.strips) {
    // At a stride of 1, neighbouring rows make one longer row.
    if (strip.row_step == width || strip.taps == 0) {
      strip.width *= strip.rows;
      strip.rows = 1;
    }
    if (strip.taps > 0 && strip.width < lanes) sweep.overreads = true;
  }
  return sweep;
}

std::optional<Sweep> BuildRunsSweep(Dims dims, int64_t lanes) {
  Sweep sweep;
  if (!TakeChannels(dims, sweep)) return std::nullopt;
  StripLister(std::move(dims), sweep.inner, false, sweep);
  for (Strip& strip : sweep.strips) {
    strip.width *= strip.taps;
    if (strip.width < lanes || lanes % sweep.inner != 0) sweep.overreads = true;
  }
  if (Strip& only = sweep.strips[0]; sweep.strips.size() == 1 && only.rows == 1) {
    only.rows = std::exchange(sweep.slices, 1);
    only.row_step = sweep.slice_step;
  }
  return sweep;
}

std::optional<Sweep> BuildPermuteSweep(Dims dims, const Loops& loops, int64_t vectors) {
  Sweep sweep{.overreads = true, .vectors = vectors};
  if (!TakeChannels(dims, sweep)) return std::nullopt;
  Dim line = dims.back();
  dims.pop_back();
  // Lines that their windows tile exactly join into one, so that short ones share vectors.
  Band joined = line.bands[0];
  if (line.bands.size() == 1 && !dims.empty() && !dims.back().IsFolded() &&
      dims.back().stride == line.outputs * line.step * line.stride) {
    joined.outputs = line.outputs *= dims.back().outputs;
    line.bands = {&joined, 1};
    dims.pop_back();
  }
  AddPermuteBlocks(line, loops, sweep);
  StripLister(std::move(dims), line.outputs * sweep.inner, true, sweep);
  return sweep;
}

}  // namespace poolserve::cpu
