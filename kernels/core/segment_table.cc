#include "kernels/core/segment_table.h"

#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/core/byte_reader.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

void CopyAsInt64(const TensorView& tensor, int64_t* out) {
  auto* const bytes = reinterpret_cast<std::byte*>(out);
  ByteReader(tensor.ranges).Copy(0, ByteSize(tensor.type), bytes);
  if (tensor.type.dtype == DType::kInt64) return;
  for (int64_t i = ElementCount(tensor.type.shape); i-- > 0;) {
    int32_t value = 0;
    std::memcpy(&value, bytes + i * sizeof(value), sizeof(value));
    out[i] = value;
  }
}

// Turns count + 1 offsets into count pairs, in place.
absl::Status OffsetsToRanges(int64_t* values, int64_t count, int64_t length) {
  if (values[0] != 0) return Invalid("segment.offsets starts at ", values[0], "; it must be 0");
  if (values[count] != length) {
    return Invalid("segment.offsets ends at ", values[count], "; it must end at ", length,
                   ", the length of the axis or of the indices");
  }
  for (int64_t i = count; i-- > 0;) {
    const int64_t begin = values[i];
    const int64_t end = values[i + 1];
    if (begin > end) {
      return Invalid("segment.offsets falls from ", begin, " to ", end, " at entry ", i + 1,
                     "; it must never fall");
    }
    values[2 * i] = begin;
    values[2 * i + 1] = end;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SegmentTable> LoadSegmentTable(const Op& op,
                                              std::span<const TensorView* const> inputs,
                                              BufferPool& pool) {
  const Segments& segments = *op.segments;
  const int64_t length = op.axes[1].size;
  const int64_t count = op.axes[1].outputs;
  const int64_t bound_slots = 2 * count + 1;
  const int64_t index_count = segments.indices ? length : 0;

  SegmentTable table;
  POOLSERVE_ASSIGN_OR_RETURN(table.storage, pool.Take(8 * (bound_slots + index_count)));
  auto* const values = reinterpret_cast<int64_t*>(table.storage.get());
  CopyAsInt64(*inputs[segments.bounds], values);
  if (!segments.bounds_are_spans) POOLSERVE_RETURN_IF_ERROR(OffsetsToRanges(values, count, length));
  table.ranges = {reinterpret_cast<const Range*>(values), static_cast<size_t>(count)};
  for (const Range& range : table.ranges) {
    if (range.begin < 0 || range.begin > range.end || range.end > length) {
      return Invalid("segment.spans has [", range.begin, ", ", range.end, "] at row ",
                     &range - table.ranges.data(), "; it needs 0 <= begin <= end <= ", length);
    }
    table.covered += static_cast<double>(range.end - range.begin);
  }

  if (!segments.indices) return table;
  CopyAsInt64(*inputs[*segments.indices], values + bound_slots);
  table.indices = {values + bound_slots, static_cast<size_t>(index_count)};
  for (const int64_t& index : table.indices) {
    if (index < 0 || index >= segments.table_rows) {
      return Invalid("segment.indices has ", index, " at entry ", &index - table.indices.data(),
                     "; it must be at least 0 and below ", segments.table_rows);
    }
  }
  return table;
}

}  // namespace poolserve
