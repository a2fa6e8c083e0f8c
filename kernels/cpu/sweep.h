// What a fold loop is told: where the taps of each output lie. Offsets count elements, and outputs
// are dense.

#ifndef POOLSERVE_KERNELS_CPU_SWEEP_H_
#define POOLSERVE_KERNELS_CPU_SWEEP_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace poolserve::cpu {

inline constexpr int64_t kMaxVectorBytes = 64;
// How far past the last tap a loop may read, if its sweep says that it overreads.
inline constexpr int64_t kOverreadBytes = 4 * kMaxVectorBytes;

// Far enough to hide the latency of memory, and near enough to stay in L1.
inline constexpr int64_t kPrefetchBytes = 2048;
// Prefetching gains on Zen 5, which has AVX-512. On Zen 3, which has not, it slows reads from
// memory by up to half.
constexpr bool Prefetches(int64_t vector_bytes) { return vector_bytes == kMaxVectorBytes; }

// Memory is fastest when it is read at a few places far apart, each of them in order.
inline constexpr int kStreams = 4;
// Short rows lie together, and are one stream to the prefetcher however many are read at once.
inline constexpr int64_t kNeighbouringRows = 32;

struct Tap {
  int64_t offset = 0;
  int64_t rank = 0;   // For reducers that track positions: what this tap adds to one.
  double weight = 1;  // For weighted loads.
  int64_t ahead = 0;  // How far on to prefetch. 0 for elements that another tap has met first.
};

// Rows of outputs that have the same taps.
struct Strip {
  int64_t src = 0;
  int64_t dst = 0;  // Within its slice.
  int64_t rows = 1;
  int64_t row_step = 0;
  int64_t width = 0;  // Outputs in a row; for the runs loop, elements in a run.
  int64_t first_tap = 0;
  int64_t taps = 0;
  double divisor = 1;
};

// For the permute loop: outputs of a row that come from one or two neighbouring vectors.
struct Block {
  int64_t src = 0;
  int64_t repeats = 1;
  int64_t src_step = 0;
  int64_t outputs = 0;
  // In Sweep::patterns: an index vector for each tap along the line, and then the divisors.
  int64_t pattern = 0;
};

// For the scan loop: a vector of neighbouring lines, and the windows along each.
struct Column {
  int64_t src;
  int64_t dst;
};

struct Scan {
  int64_t length = 0;
  int64_t outputs = 0;
  int64_t kernel = 0;
  int64_t stride = 0;
  int64_t start = 0;  // Of the first window, padding included.
  int64_t src_step = 0;
  int64_t dst_step = 0;
  int64_t columns_together = 0;  // Taken through some windows before going on to the next.
};

// Counts of columns are multiples of this.
inline constexpr int kScannedColumns = 4;
// A scan adds in one chain, whose rounding error grows with its length.
inline constexpr int64_t kLongestScannedWindow = 48;

struct alignas(kMaxVectorBytes) VectorBytes {
  std::byte bytes[kMaxVectorBytes];
};

// All strips, once for each slice.
struct Sweep {
  int64_t slices = 1;
  int64_t slice_step = 0;
  std::vector<Strip> strips;
  std::vector<Tap> taps;
  int64_t outputs = 0;
  bool divides = false;
  bool overreads = false;
  int64_t rank_step = 0;  // Between taps, for the loops that have no list of them.

  // Lanes loop: how many taps to read side by side when there are many, and how many slices to take
  // a strip through before going on to the next.
  int64_t streams = 8;
  int64_t slices_together = 1;
  // Or it folds a vector from each of a few slices far apart, which suits narrow rows.
  bool spreads_slices = false;

  // Scan loop, which has no strips.
  Scan scan;
  std::vector<Column> columns;

  // The other loops fold along a contiguous line.
  int64_t inner = 1;  // Channels interleaved on the line.
  int64_t line_taps = 0;
  std::vector<VectorBytes> patterns;

  // Permute loop.
  int64_t vectors = 1;  // Loaded for each block.
  std::vector<Block> blocks;

  // Slide loop, at a stride of 2 or 4. The patterns are the divisors of a line's first, middle and
  // last vectors of outputs, and `last_real` counts the elements that the last one has.
  bool starts_padded = false;
  bool ends_padded = false;
  int64_t last_real = 0;
  // Slide loop, at a stride of 1. The patterns are tables with a lane for each column of the line
  // and for two vectors more: the divisors, and then marks on the first column, and the first two.
  int64_t line = 0;
};

// Constants of a reducer or a load. Each reads only its own.
struct FoldParams {
  // Extremes: key = (ordered bits ^ flip) - bias.
  int64_t flip = 0;
  int64_t bias = 0;
  // Arguments.
  bool smallest = false;
  bool last = false;
  // Powers: the base is max(|x|, floor) with zeros kept, or max(x, floor) if `clamps`.
  double p = 0;
  double floor = 0;
  bool clamps = false;
};

// A state with several fields is stored as one plane for each.
struct Operands {
  const FoldParams* params;
  const std::byte* src;
  int64_t src_plane;
  std::byte* dst;
  int64_t dst_plane;
};

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_SWEEP_H_
