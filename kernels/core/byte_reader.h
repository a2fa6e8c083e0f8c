// Random access to bytes that lie in several ranges.

#ifndef POOLSERVE_KERNELS_CORE_BYTE_READER_H_
#define POOLSERVE_KERNELS_CORE_BYTE_READER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "absl/container/inlined_vector.h"
#include "kernels/core/tensor.h"

namespace poolserve {

class ByteReader {
 public:
  ByteReader() = default;
  explicit ByteReader(std::span<const ByteRange> ranges) {
    for (const ByteRange range : ranges) {
      if (range.empty()) continue;
      size_ += std::ssize(range);
      pieces_.push_back({range.data(), size_ - std::ssize(range), size_});
    }
  }

  int64_t size() const { return size_; }

  // Null unless all of these bytes exist and lie in one range.
  const std::byte* InPlace(int64_t offset, int64_t bytes) const {
    if (offset >= size_) return nullptr;
    const Piece& piece = *Find(offset);
    return offset + bytes <= piece.end ? piece.data + (offset - piece.begin) : nullptr;
  }

  void Copy(int64_t offset, int64_t bytes, std::byte* out) const {
    for (const Piece* piece = bytes > 0 ? Find(offset) : nullptr; bytes > 0; ++piece) {
      const int64_t part = std::min(bytes, piece->end - offset);
      std::memcpy(out, piece->data + (offset - piece->begin), part);
      out += part;
      offset += part;
      bytes -= part;
    }
  }

  // In place if it can be, and otherwise copied to `spare`.
  const std::byte* Read(int64_t offset, int64_t bytes, std::byte* spare) const {
    if (const std::byte* data = InPlace(offset, bytes)) return data;
    Copy(offset, bytes, spare);
    return spare;
  }

 private:
  struct Piece {
    const std::byte* data;
    int64_t begin;
    int64_t end;
  };

  const Piece* Find(int64_t offset) const {
    if (pieces_.size() == 1) return pieces_.data();
    return std::ranges::upper_bound(pieces_, offset, {}, &Piece::end);
  }

  absl::InlinedVector<Piece, 1> pieces_;
  int64_t size_ = 0;
};

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CORE_BYTE_READER_H_
