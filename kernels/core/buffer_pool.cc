#include "kernels/core/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace poolserve {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kSmallest = 4 * kAlignment;

// Four classes to each doubling, so a buffer wastes under a quarter of its size.
int64_t Capacity(int size_class) { return (kAlignment * (4 + size_class % 4)) << (size_class / 4); }

int SizeClass(int64_t bytes) {
  const auto whole = static_cast<uint64_t>(std::max(bytes, kSmallest) / kSmallest);
  int size_class = 4 * (static_cast<int>(std::bit_width(whole)) - 1);
  while (Capacity(size_class) < bytes) ++size_class;
  return size_class;
}

// Large tensors get huge pages, which spare most of their page faults and TLB misses.
std::byte* Allocate(int64_t capacity) {
  constexpr int64_t kHugePage = 2 << 20;
  void* data = nullptr;
  if (posix_memalign(&data, capacity < kHugePage ? kAlignment : kHugePage, capacity) != 0) {
    return nullptr;
  }
  if (capacity >= kHugePage) madvise(data, capacity, MADV_HUGEPAGE);
  return static_cast<std::byte*>(data);
}

}  // namespace

void ReturnToPool::operator()(std::byte* data) const { pool->Return(data, size_class); }

BufferPool::~BufferPool() {
  for (const auto& buffers : idle_) {
    for (const Idle& buffer : buffers) std::free(buffer.data);
  }
}

absl::StatusOr<Buffer> BufferPool::Take(int64_t bytes) {
  const int size_class = SizeClass(bytes);
  const int64_t capacity = Capacity(size_class);
  const std::lock_guard lock(mutex_);
  if (idle_.size() <= static_cast<size_t>(size_class)) idle_.resize(size_class + 1);
  std::byte* data = nullptr;
  if (auto& buffers = idle_[size_class]; !buffers.empty()) {
    data = buffers.back().data;
    buffers.pop_back();
    stats_.idle_bytes -= capacity;
  } else {
    data = Allocate(capacity);
    if (data == nullptr) {
      return absl::UnavailableError(absl::StrCat("no memory for a buffer of ", bytes, " bytes"));
    }
    ++stats_.allocations;
  }
  stats_.used_bytes += capacity;
  return Buffer(data, {shared_from_this(), size_class});
}

BufferPool::Stats BufferPool::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void BufferPool::Return(std::byte* data, int size_class) {
  const int64_t capacity = Capacity(size_class);
  const std::lock_guard lock(mutex_);
  stats_.used_bytes -= capacity;
  if (capacity > max_idle_bytes_) {
    std::free(data);
    return;
  }
  while (stats_.idle_bytes + capacity > max_idle_bytes_) FreeOldest();
  idle_[size_class].push_back({data, ++returns_});
  stats_.idle_bytes += capacity;
}

void BufferPool::FreeOldest() {
  const auto oldest =
      std::min_element(idle_.begin(), idle_.end(), [](const auto& a, const auto& b) {
        return !a.empty() && (b.empty() || a.front().returned_at < b.front().returned_at);
      });
  std::free(oldest->front().data);
  oldest->erase(oldest->begin());
  stats_.idle_bytes -= Capacity(static_cast<int>(oldest - idle_.begin()));
}

}  // namespace poolserve
