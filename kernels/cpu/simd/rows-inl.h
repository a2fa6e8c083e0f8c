// How the loops that fold along a line visit a sweep's rows. They take turns among a few slices
// that lie far apart, which is how memory is fastest.

#if defined(POOLSERVE_KERNELS_CPU_SIMD_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef POOLSERVE_KERNELS_CPU_SIMD_ROWS_INL_H_
#undef POOLSERVE_KERNELS_CPU_SIMD_ROWS_INL_H_
#else
#define POOLSERVE_KERNELS_CPU_SIMD_ROWS_INL_H_
#endif

#include <algorithm>
#include <span>

#include "kernels/core/axis.h"
#include "kernels/cpu/simd/sources-inl.h"

HWY_BEFORE_NAMESPACE();
namespace poolserve::cpu::HWY_NAMESPACE {

// One strip, in each of a few slices.
template <class Source>
struct StripRows {
  // Calls visit(data, sink) for each row.
  template <class Visit>
  HWY_INLINE void ForEach(Visit visit) const {
    const int64_t width = strip.width;
    const int64_t row_step = strip.row_step;
    const auto* row = src;
    auto* dst = sink.next;
    for (int64_t rows = strip.rows; rows > 0; --rows, row += row_step, dst += width) {
      auto own = sink;
      for (int64_t i = 0; i < slices; ++i) {
        own.next = dst + i * dst_step;
        own.end = std::min(first_end + i * dst_step, sink.end);
        visit(row + i * src_step, own);
      }
    }
  }

  const Strip& strip;
  const typename Source::In* src;
  Sink<typename Source::Reducer> sink;
  typename Source::Lane* first_end;  // A store must not spill into the next share.
  int64_t slices;
  int64_t src_step;
  int64_t dst_step;
};

// Calls fold(StripRows) for the strips that have taps, and fills the others.
template <class Source, class Fold>
HWY_INLINE void ForEachStrip(const Source& source, const Sweep& sweep, const Operands& operands,
                             Fold fold) {
  Sink<typename Source::Reducer> sink(sweep, operands);
  auto* const dst = sink.next;
  const auto* const src = reinterpret_cast<const typename Source::In*>(operands.src);
  const int64_t share = CeilDiv(sweep.slices, kStreams);
  const int64_t slice_outputs = sweep.outputs / sweep.slices;
  const int64_t full_shares = sweep.slices / share;
  const int64_t short_share = sweep.slices % share;
  for (int64_t slice = 0; slice < share; ++slice) {
    for (const Strip& strip : sweep.strips) {
      sink.next = dst + slice * slice_outputs + strip.dst;
      const StripRows<Source> rows = {strip,
                                      src + slice * sweep.slice_step + strip.src,
                                      sink,
                                      dst + share * slice_outputs,
                                      full_shares + (slice < short_share ? 1 : 0),
                                      share * sweep.slice_step,
                                      share * slice_outputs};
      if (strip.taps > 0) {
        fold(rows);
        continue;
      }
      rows.ForEach([&](const auto* /*data*/, auto own) POOLSERVE_INLINE_LAMBDA {
        own.StoreIdentities(source.reducer, strip.width);
      });
    }
  }
}

}  // namespace poolserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // POOLSERVE_KERNELS_CPU_SIMD_ROWS_INL_H_
