// The loop for long overlapping windows down columns of vectors, by van Herk's method. Windows that
// contain one boundary share their work: each is a suffix of the elements before that boundary and
// a prefix of those after it. Nothing is subtracted, and an output costs three folds at any size.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_SCAN_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_SCAN_LOOP_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_SCAN_LOOP_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_SCAN_LOOP_INL_H_
#endif

#include <algorithm>

#include "kernels/core/axis.h"
#include "kernels/cpu/simd/sources-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

// Folds the windows from `first` to `end`, for kCount columns.
template <int kCount, class Source>
HWY_INLINE void ScanWindows(const Source& source, const Scan& scan, int64_t rank_step,
                            const typename Source::In* src, const Column* columns, int64_t first,
                            int64_t end, const Sink<typename Source::Reducer>& sink) {
  using R = typename Source::Reducer;
  using Lane = typename R::Lane;
  const auto rank_of = [&](int64_t position) POOLSERVE_INLINE_LAMBDA {
    return Splat<Lane>(R::kRanked ? position * rank_step : 0);
  };
  typename R::State suffixes[kLongestScannedWindow][kCount];
  typename R::State states[kCount];
  const typename Source::In* data[kCount];
  POOLSERVE_UNROLLED (i, kCount) data[i] = src + columns[i].src;
  const auto absorb = [&](int64_t position) POOLSERVE_INLINE_LAMBDA {
    POOLSERVE_UNROLLED (i, kCount) {
      states[i] = source.reducer.Combine(
          states[i], source.Start(data[i] + position * scan.src_step, rank_of(position)));
    }
  };
  // In a lambda, since GCC drops the request to unroll a loop that directly follows another.
  const auto keep = [&](typename R::State* suffix) POOLSERVE_INLINE_LAMBDA {
    POOLSERVE_UNROLLED (i, kCount) suffix[i] = states[i];
  };

  const int64_t boundary = scan.start + first * scan.stride + scan.kernel;
  POOLSERVE_UNROLLED (i, kCount) states[i] = source.reducer.Identity();
  for (int64_t output = end, position = std::min(boundary, scan.length); output-- > first;) {
    const int64_t start = std::max<int64_t>(scan.start + output * scan.stride, 0);
    while (position > start) absorb(--position);
    keep(suffixes[output - first]);
  }

  int64_t dst[kCount];
  POOLSERVE_UNROLLED (i, kCount) dst[i] = columns[i].dst;
  POOLSERVE_UNROLLED (i, kCount) states[i] = source.reducer.Identity();
  for (int64_t output = first, position = boundary; output < end; ++output) {
    const int64_t start = scan.start + output * scan.stride;
    while (position < std::min(start + scan.kernel, scan.length)) absorb(position++);
    POOLSERVE_UNROLLED (i, kCount) {
      const auto window = source.reducer.Combine(suffixes[output - first][i], states[i]);
      sink.template Store<false>(source.reducer, AddRank<R>(window, rank_of(-start)),
                                 dst[i] + output * scan.dst_step);
    }
  }
}

template <class Source>
void FoldScanned(const Sweep& sweep, const Operands& operands) {
  constexpr int kCount = Source::Reducer::kFields == 1 ? kScannedColumns : kScannedColumns / 2;
  const Source source(*operands.params, operands.src_plane);
  const Sink<typename Source::Reducer> sink(sweep, operands);
  const auto* const src = reinterpret_cast<const typename Source::In*>(operands.src);
  const Scan scan = sweep.scan;
  const std::span<const Column> columns = sweep.columns;
  const int64_t sharing = CeilDiv(scan.kernel, scan.stride);
  for (int64_t group = 0; group < std::ssize(columns); group += scan.columns_together) {
    const int64_t group_end = std::min(group + scan.columns_together, std::ssize(columns));
    for (int64_t first = 0; first < scan.outputs; first += sharing) {
      for (int64_t column = group; column < group_end; column += kCount) {
        ScanWindows<kCount>(source, scan, sweep.rank_step, src, &columns[column], first,
                            std::min(first + sharing, scan.outputs), sink);
      }
    }
  }
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_SCAN_LOOP_INL_H_
