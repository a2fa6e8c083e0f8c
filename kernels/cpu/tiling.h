// Cuts an op into tiles that fit in cache. A tile is a box of outputs. One whose groups are too
// large is folded in chunks of taps. No cut depends on the number of samples.

#ifndef POOLSERVE_KERNELS_CPU_TILING_H_
#define POOLSERVE_KERNELS_CPU_TILING_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/core/plan.h"

namespace poolserve::cpu {

template <class T>
using PerAxis = absl::InlinedVector<T, 4>;

// Neighbouring outputs with alike groups, each a stride after the last.
struct Band {
  int64_t first;  // The first output's first tap, from the start of the box.
  int64_t taps;   // In this box.
  int64_t outputs;
  int64_t count;  // Of the whole group, as in Group.
  int64_t padded_count;
};

struct Tile {
  struct Span {
    int64_t begin;
    int64_t outputs;
    int64_t chunks;
  };

  PerAxis<Span> axes;
  int64_t outputs = 1;
  int64_t chunks = 1;
};

// The elements that one chunk of a tile reads.
struct Box {
  struct Side {
    int64_t length;
    int64_t outputs;
    int64_t window_start;  // Of the first output, padding included, from the start of the box.
    int64_t first_band;
    int64_t bands;
  };

  std::span<const Band> BandsOf(size_t axis) const {
    return {bands.data() + sides[axis].first_band, static_cast<size_t>(sides[axis].bands)};
  }

  PerAxis<int64_t> corner;
  // The box's shape: all that folding it depends on.
  PerAxis<Side> sides;
  absl::InlinedVector<Band, 12> bands;
  int64_t volume = 1;
};

class Tiling {
 public:
  // The largest tile along one axis.
  struct Cut {
    int64_t outputs;
    int64_t taps;  // For segments, also the most elements that a tile of several may span.
  };

  // Cuts a sample into boxes of about `budget` elements, and joins smaller samples up to
  // `joined_budget`. With `picks`, a group is only its first or last tap.
  Tiling(const Op& op, int64_t budget, int64_t joined_budget, bool picks);

  // With both budgets, or only the second, `growth` times larger.
  Tiling Grown(int64_t growth, bool within_samples) const {
    return {op_, within_samples ? growth * budget_ : budget_, growth * joined_budget_, picks_};
  }

  const Op& op() const { return op_; }
  bool picks() const { return picks_; }
  const Cut& cut(size_t axis) const { return cuts_[axis]; }
  // Bounds on a box's length along one axis, and on its elements or outputs for one sample.
  int64_t Extent(size_t axis) const;
  double SampleVolume() const;
  // A bound on the chunks of a tile.
  int64_t MaxChunks() const;
  // Exact, except for segments.
  double BoxCount() const;

 private:
  int64_t MostTaps(size_t axis) const { return picks_ ? 1 : op_.axes[axis].kernel; }
  bool Overlaps(size_t axis) const;
  int64_t LeastLength(size_t axis, int64_t run) const;
  void Shrink(int64_t& value, int64_t least, double limit);
  void CutOutputs(int64_t run, double budget);
  void CutTaps(size_t axis, double budget);
  void Balance();

  const Op& op_;
  int64_t budget_;
  int64_t joined_budget_;
  bool picks_;
  int64_t long_run_;
  PerAxis<Cut> cuts_;
};

// The tiles of one request.
class TileGrid {
 public:
  TileGrid(const Tiling& tiling, std::span<const Range> segments);

  int64_t size() const { return size_; }
  int64_t max_chunks() const { return max_chunks_; }

  Tile At(int64_t index) const;
  Box BoxOf(const Tile& tile, int64_t chunk) const;

 private:
  Band BandAt(size_t axis, int64_t output) const;
  Tile::Span SpanOf(size_t axis, int64_t begin, int64_t outputs) const;
  void AddSide(size_t axis, const Tile::Span& span, int64_t chunk, Box& box) const;

  const Tiling& tiling_;
  const Op& op_;
  const Range* segments_;
  std::vector<int64_t> segment_cuts_;  // Where each tile starts, and then the end.
  PerAxis<int64_t> counts_;
  int64_t size_ = 1;
  int64_t max_chunks_ = 1;
};

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_TILING_H_
