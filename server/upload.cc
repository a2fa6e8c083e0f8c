#include "server/upload.h"

#include <sys/mman.h>

#include "absl/strings/str_cat.h"
#include "formats/held_tensor.h"

namespace poolserve::server {

absl::StatusOr<Upload> Upload::Create(int64_t size, Quota& memory) {
  // The rest is for the calls themselves, this one included.
  const int64_t largest = memory.capacity() - memory.capacity() / 16;
  if (size > largest) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the data has ", size, " bytes, and there is room for ", largest, " (--max-memory-bytes)"));
  }
  // Huge pages spare a large tensor most of its page faults, and later its TLB misses.
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t alignment = size >= 16 * kHugePage ? kHugePage : 64;
  std::optional<Quota::Share> share = memory.TryTake(size);
  void* data = nullptr;
  if (!share || posix_memalign(&data, alignment, std::max<int64_t>(size, 1)) != 0) {
    return absl::UnavailableError(absl::StrCat("the server's memory has no room for ", size,
                                               " bytes now (--max-memory-bytes); try again"));
  }
  if (alignment == kHugePage) madvise(data, size, MADV_HUGEPAGE);
  Upload upload;
  upload.memory_ = *std::move(share);
  upload.data_.reset(static_cast<std::byte*>(data));
  upload.size_ = size;
  return upload;
}

absl::Status Upload::Append(std::span<const ByteRange> ranges) {
  const int64_t size = TotalSize(ranges);
  if (size > size_ - filled_) {
    return absl::InvalidArgumentError(absl::StrCat("the data is longer than the ", size_,
                                                   " bytes that the dtype and shape take"));
  }
  Gather(ranges, data_.get() + filled_);
  filled_ += size;
  return absl::OkStatus();
}

absl::Status Upload::CheckComplete() const {
  if (filled_ == size_) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the data ended after ", filled_,
                                                 " bytes, but the dtype and shape take ", size_));
}

}  // namespace poolserve::server
