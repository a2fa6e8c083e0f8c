#include "kernels/cpu/sweep_builder.h"

#include <algorithm>
#include <map>
#include <utility>

#include "kernels/cpu/line_tables.h"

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
  // Lists no taps without `ahead`, which is as in Tap.
  StripLister(Dims dims, int64_t width, std::optional<int64_t> ahead, Sweep& sweep)
      : dims_(std::move(dims)), width_(width), ahead_(ahead), sweep_(sweep) {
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
  }

  void Run() { List(0, 0, 1); }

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
                               .dst = std::exchange(next_dst_, next_dst_ + band.outputs * width_),
                               .rows = band.outputs,
                               .row_step = band.outputs > 1 ? step : 0,
                               .width = width_,
                               .first_tap = ahead_ && taps > 0 ? FindTaps() : 0,
                               .taps = taps,
                               .divisor = divisor * dim.Divisor(band)});
    }
  }

  // Fewer taps on the outermost folded axis are a prefix of more, so those strips share a list.
  int64_t FindTaps() {
    PerAxis<int64_t> counts = taps_;
    if (outermost_folded_ < dims_.size()) counts[outermost_folded_] = most_outer_taps_;
    const auto [found, is_new] = lists_.try_emplace(counts, std::ssize(sweep_.taps));
    if (is_new) AppendTaps(counts, 0, {.ahead = *ahead_});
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
  const std::optional<int64_t> ahead_;
  Sweep& sweep_;
  size_t outermost_folded_;
  int64_t most_outer_taps_ = 1;
  int64_t next_dst_ = 0;
  PerAxis<int64_t> taps_;  // Of the strip being listed.
  std::map<PerAxis<int64_t>, int64_t> lists_;
};

// Takes the channels off `dims`, which then ends with the line's axis.
bool TakeChannels(Dims& dims, Sweep& sweep) {
  sweep.inner = TakeWidth(dims);
  sweep.rank_step = dims.back().rank_step;
  return dims.back().IsFolded() && dims.back().stride == sweep.inner;
}

// At a stride of 1, neighbouring rows make one longer row.
void JoinRows(Sweep& sweep) {
  for (Strip& strip : sweep.strips) {
    if (strip.row_step == strip.width || strip.taps == 0) {
      strip.width *= std::exchange(strip.rows, 1);
    }
  }
}

// Neighbouring rows of outputs with the same taps make one strip.
void JoinStrips(Sweep& sweep) {
  std::vector<Strip> joined;
  for (const Strip& strip : sweep.strips) {
    Strip* const last = joined.empty() ? nullptr : &joined.back();
    const bool alike = last != nullptr && strip.rows == 1 && strip.width == last->width &&
                       strip.first_tap == last->first_tap && strip.taps == last->taps &&
                       strip.divisor == last->divisor;
    if (alike && last->rows == 1) last->row_step = strip.src - last->src;
    if (alike && strip.src == last->src + last->rows * last->row_step) {
      ++last->rows;
    } else {
      joined.push_back(strip);
    }
  }
  sweep.strips = std::move(joined);
}

// Takes the line's axis off `dims`. Lines that their windows tile exactly join into one, so that
// short ones share vectors; `joined` then holds its band.
Dim TakeLine(Dims& dims, Band& joined) {
  Dim line = dims.back();
  dims.pop_back();
  joined = line.bands[0];
  if (line.bands.size() == 1 && !dims.empty() && !dims.back().IsFolded() &&
      dims.back().stride == line.outputs * line.step * line.stride) {
    joined.outputs = line.outputs *= dims.back().outputs;
    line.bands = {&joined, 1};
    dims.pop_back();
  }
  return line;
}

}  // namespace

void PrefetchFollowingTaps(std::span<Tap> taps, int64_t streams) {
  const int64_t by = streams == kNeighbouringRows ? streams : 1;
  for (int64_t t = 0; t < std::ssize(taps); ++t) {
    // After the last, the next list most likely goes on as this one did.
    taps[t].ahead = t + by < std::ssize(taps) ? taps[t + by].offset - taps[t].offset
                    : t >= by                 ? taps[t - by].ahead
                                              : 0;
  }
}

Sweep BuildLanesSweep(Dims dims, int64_t lanes, int64_t ahead) {
  // Slices of this many vectors in all stay in L1 while their strips take turns.
  constexpr int64_t kVectorsTogether = 512;
  constexpr int64_t kNarrowVectors = 8;
  Sweep sweep;
  const int64_t width = TakeWidth(dims);
  StripLister(std::move(dims), width, ahead, sweep).Run();
  JoinRows(sweep);
  JoinStrips(sweep);
  const auto is_empty = [](const Strip& strip) { return strip.taps == 0; };
  sweep.overreads = std::ranges::any_of(
      sweep.strips, [&](const Strip& strip) { return !is_empty(strip) && strip.width < lanes; });
  // A store that spills over later outputs must come before theirs.
  if (sweep.strips.size() == 1 && sweep.strips[0].rows == 1) {
    sweep.slices_together = sweep.slices;
  } else if (!sweep.overreads && sweep.slices > 1) {
    std::stable_partition(sweep.strips.begin(), sweep.strips.end(), is_empty);
    const int64_t slice = std::max(sweep.slice_step, sweep.outputs / sweep.slices);
    const int64_t fitting = kVectorsTogether * lanes / std::max<int64_t>(slice, 1);
    sweep.slices_together = std::max<int64_t>(fitting / 4 * 4, 1);
    sweep.spreads_slices =
        fitting < 4 && ahead > 0 && std::ranges::all_of(sweep.strips, [&](const Strip& strip) {
          return !is_empty(strip) && strip.width < kNarrowVectors * lanes;
        });
  }
  return sweep;
}

std::optional<Sweep> BuildWideningSweep(Dims dims, int64_t lanes, int64_t rows, int64_t ahead) {
  const int64_t width = TakeWidth(dims);
  const Dim line = dims.back();
  if (!line.IsFolded() || line.stride != width) return std::nullopt;
  const int64_t length = line.bands[0].taps;
  const Band longest = {.taps = CeilDiv(length, rows), .outputs = 1};
  dims.back() = {
      .stride = rows * width, .bands = {&longest, 1}, .rank_step = rows * line.rank_step};
  Sweep sweep;
  StripLister(std::move(dims), rows * width, ahead, sweep).Run();
  // The last wide row is not full, and so the columns past its end have a tap less.
  const int64_t full = (length - (longest.taps - 1) * rows) * width;
  std::vector<Strip> strips;
  for (const Strip& strip : sweep.strips) {
    for (int64_t i = 0; i < strip.rows; ++i) {
      const int64_t src = strip.src + i * strip.row_step;
      const int64_t dst = strip.dst + i * strip.width;
      strips.push_back({.src = src, .dst = dst, .width = full, .taps = strip.taps});
      if (full == strip.width) continue;
      strips.push_back({.src = src + full,
                        .dst = dst + full,
                        .width = strip.width - full,
                        .taps = strip.taps - 1});
    }
  }
  sweep.strips = std::move(strips);
  sweep.overreads = std::ranges::min(sweep.strips, {}, &Strip::width).width < lanes;
  return sweep;
}

std::optional<Sweep> BuildScanSweep(Dims dims, int64_t lanes, int64_t kernel,
                                    const Box::Side& side) {
  const int64_t width = TakeWidth(dims);
  if (width < lanes) return std::nullopt;
  Sweep sweep{.outputs = width};
  for (int64_t x = 0; x < width; x += lanes) {
    sweep.columns.push_back({std::min(x, width - lanes), std::min(x, width - lanes)});
  }
  std::ranges::reverse(dims);
  for (const Dim& dim : dims) {
    const int64_t count = std::ssize(sweep.columns);
    if (dim.IsFolded()) {
      sweep.rank_step = dim.rank_step;
      sweep.scan = {side.length,
                    side.outputs,
                    kernel,
                    dim.step,
                    side.window_start,
                    dim.stride,
                    sweep.outputs,
                    CeilDiv(count, kScannedColumns) * kScannedColumns};
    }
    for (int64_t i = 1; i < dim.outputs && !dim.IsFolded(); ++i) {
      for (int64_t c = 0; c < count; ++c) {
        const Column first = sweep.columns[c];
        sweep.columns.push_back({first.src + i * dim.stride, first.dst + i * sweep.outputs});
      }
    }
    sweep.outputs *= dim.outputs;
  }
  while (sweep.columns.size() % kScannedColumns != 0) sweep.columns.push_back(sweep.columns.back());
  return sweep;
}

std::optional<Sweep> BuildRunsSweep(Dims dims, int64_t lanes) {
  Sweep sweep;
  if (!TakeChannels(dims, sweep)) return std::nullopt;
  StripLister(std::move(dims), sweep.inner, std::nullopt, sweep).Run();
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

std::optional<Sweep> BuildPermuteSweep(Dims dims, const Loops& loops, int64_t vectors,
                                       int64_t ahead) {
  Sweep sweep{.overreads = true, .vectors = vectors};
  if (!TakeChannels(dims, sweep)) return std::nullopt;
  Band joined;
  const Dim line = TakeLine(dims, joined);
  AddPermuteBlocks(line, loops, sweep);
  StripLister(std::move(dims), line.outputs * sweep.inner, ahead, sweep).Run();
  return sweep;
}

std::optional<Sweep> BuildPickingSweep(Dims dims, const Loops& loops, int64_t vectors,
                                       int64_t ahead) {
  Dim& line = *std::ranges::find_if(dims.rbegin(), dims.rend(), &Dim::IsFolded);
  const Dim window = line;
  const int64_t taps = window.bands[0].taps;
  const Band firsts = {window.bands[0].first, 1, window.outputs, 1, 1};
  line.bands = {&firsts, 1};
  std::optional<Sweep> sweep = BuildPermuteSweep(std::move(dims), loops, vectors, ahead);
  if (!sweep) return std::nullopt;
  for (const Tap& row : std::exchange(sweep->taps, {})) {
    for (int64_t t = 0; t < taps; ++t) {
      sweep->taps.push_back({.offset = row.offset + t * window.dilation * window.stride,
                             .rank = row.rank + t * window.rank_step,
                             .ahead = t == 0 ? row.ahead : 0});
    }
  }
  for (Strip& strip : sweep->strips) {
    strip.first_tap *= taps;
    strip.taps *= taps;
    strip.divisor *= static_cast<double>(taps);
  }
  return sweep;
}

std::optional<Sweep> BuildSlideSweep(Dims dims, const Loops& loops, int64_t kernel,
                                     const Box::Side& side, int64_t ahead) {
  Sweep sweep{.overreads = true, .line_taps = kernel};
  if (!TakeChannels(dims, sweep)) return std::nullopt;
  Dim line = dims.back();
  Band joined;
  if (kernel == line.step && side.length == kernel * side.outputs) {
    line = TakeLine(dims, joined);
  } else {
    dims.pop_back();
  }
  if (line.step == 1) {
    AddCentredTables(line, loops, sweep);
  } else {
    sweep.starts_padded = side.window_start < 0;
    AddHalvingTables(line, side.length * (line.outputs / side.outputs), loops, sweep);
  }
  StripLister(std::move(dims), line.outputs, ahead, sweep).Run();
  if (line.step == 1) JoinRows(sweep);
  return sweep;
}

}  // namespace poolserve::cpu
