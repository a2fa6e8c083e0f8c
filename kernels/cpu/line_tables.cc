#include "kernels/cpu/line_tables.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/simd_target.h"

namespace poolserve::cpu {
namespace {

struct Window {
  int64_t first;
  int64_t taps;
  double divisor;
};

template <class T>
void Write(VectorBytes* vectors, int64_t position, T value) {
  std::memcpy(reinterpret_cast<std::byte*>(vectors) + position * sizeof(T), &value, sizeof(T));
}

// Only sums of floats divide.
void WriteDivisor(const Loops& loops, VectorBytes* vectors, int64_t position, double divisor) {
  if (loops.lane == DType::kFloat32) Write(vectors, position, static_cast<float>(divisor));
  if (loops.lane == DType::kFloat64) Write(vectors, position, divisor);
}

// Spare lanes repeat the last output, which keeps their arithmetic ordinary.
double DivisorAt(const Dim& line, int64_t output) {
  for (const Band& band : line.bands) {
    if (output < band.outputs) return line.Divisor(band);
    output -= band.outputs;
  }
  return line.Divisor(line.bands.back());
}

// `source` is a lane of the loaded vectors, or -1 for padding.
void WriteIndex(const Loops& loops, VectorBytes* vector, int64_t lane, int64_t source) {
  const int64_t lane_bytes = SizeOf(loops.lane);
  const int64_t unit = PermuteUnit(loops.lanes * lane_bytes, lane_bytes);
  const int64_t units = lane_bytes / unit;
  for (int64_t i = 0; i < units; ++i) {
    const int64_t index = source < 0 ? -1 : source * units + i;
    if (unit == 1) Write(vector, lane * units + i, static_cast<int8_t>(index));
    if (unit == 2) Write(vector, lane * units + i, static_cast<int16_t>(index));
    if (unit == 4) Write(vector, lane * units + i, static_cast<int32_t>(index));
  }
}

void AddPattern(std::span<const Window> windows, int64_t origin, int64_t dilation,
                const Loops& loops, Sweep& sweep) {
  sweep.patterns.resize(sweep.patterns.size() + sweep.line_taps + 1);
  VectorBytes* const pattern = &sweep.patterns.back() - sweep.line_taps;
  for (int64_t lane = 0, output = 0, channel = 0; lane < loops.lanes; ++lane) {
    // Spare lanes repeat the last window, which keeps their arithmetic ordinary.
    const Window& window = windows[std::min(output, std::ssize(windows) - 1)];
    for (int64_t t = 0; t < sweep.line_taps; ++t) {
      const int64_t tap = loops.idempotent ? std::clamp<int64_t>(window.taps - 1, 0, t) : t;
      const int64_t source = (window.first - origin + tap * dilation) * sweep.inner + channel;
      WriteIndex(loops, pattern + t, lane, tap < window.taps ? source : -1);
    }
    WriteDivisor(loops, pattern + sweep.line_taps, lane, window.divisor);
    if (++channel == sweep.inner) {
      channel = 0;
      ++output;
    }
  }
}

}  // namespace

void AddPermuteBlocks(const Dim& line, const Loops& loops, Sweep& sweep) {
  sweep.line_taps = std::max<int64_t>(std::ranges::max(line.bands, {}, &Band::taps).taps, 1);
  const int64_t most_windows = loops.lanes / sweep.inner;
  const int64_t most_span = sweep.vectors * loops.lanes / sweep.inner;
  auto band = line.bands.begin();
  int64_t taken = 0;  // Of that band's outputs.
  const auto skip = [&](int64_t outputs) {
    taken += outputs;
    if (taken < band->outputs) return;
    ++band;
    taken = 0;
  };
  while (band != line.bands.end()) {
    const auto first_band = band;
    absl::InlinedVector<Window, kMaxVectorBytes> windows;
    Range hull = {0, 0};
    for (; band != line.bands.end() && std::ssize(windows) < most_windows; skip(1)) {
      const Window window = {band->first + taken * line.step, band->taps, line.Divisor(*band)};
      if (window.taps > 0) {
        Range wider = {window.first, window.first + (window.taps - 1) * line.dilation + 1};
        if (hull.end > 0)
          wider = {std::min(hull.begin, wider.begin), std::max(hull.end, wider.end)};
        if (wider.end - wider.begin > most_span) break;
        hull = wider;
      }
      windows.push_back(window);
    }
    const int64_t count = std::ssize(windows);
    Block block{.src = hull.begin * sweep.inner,
                .outputs = count * sweep.inner,
                .pattern = std::ssize(sweep.patterns)};
    // Inside a band, one pattern serves again and again.
    if (band == first_band && band->outputs - taken >= count) {
      const int64_t more = (band->outputs - taken) / count;
      block.repeats += more;
      block.src_step = count * line.step * sweep.inner;
      skip(more * count);
    }
    sweep.blocks.push_back(block);
    AddPattern(windows, hull.begin, line.dilation, loops, sweep);
  }
}

void AddHalvingTables(const Dim& line, int64_t length, const Loops& loops, Sweep& sweep) {
  const int64_t last = (line.outputs - 1) / loops.lanes * loops.lanes;
  const int64_t before_pairs = sweep.line_taps == 3 && !sweep.starts_padded ? 1 : 0;
  sweep.last_real = length - before_pairs - line.step * last;
  sweep.ends_padded = sweep.last_real < line.step * (line.outputs - last);
  sweep.patterns.resize(3);
  for (int64_t position = 0; const int64_t first : {int64_t{0}, loops.lanes, last}) {
    for (int64_t lane = 0; lane < loops.lanes; ++lane) {
      WriteDivisor(loops, sweep.patterns.data(), position++, DivisorAt(line, first + lane));
    }
  }
}

void AddCentredTables(const Dim& line, const Loops& loops, Sweep& sweep) {
  sweep.line = line.outputs;
  const int64_t size = sweep.line + 2 * loops.lanes;
  const int64_t reach = sweep.line_taps / 2;
  const int64_t lane_bytes = SizeOf(loops.lane);
  sweep.patterns.resize(CeilDiv((reach + 1) * size * lane_bytes, kMaxVectorBytes));
  auto* const bytes = reinterpret_cast<std::byte*>(sweep.patterns.data());
  for (int64_t i = 0, column = 0; i < size;
       ++i, column = column + 1 < sweep.line ? column + 1 : 0) {
    WriteDivisor(loops, sweep.patterns.data(), i, DivisorAt(line, column));
    for (int64_t by = column + 1; by <= reach; ++by) {
      std::memset(bytes + (by * size + i) * lane_bytes, 0xFF, lane_bytes);
    }
  }
}

}  // namespace poolserve::cpu
