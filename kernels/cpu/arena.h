// Scratch memory for the tile that a thread is working on.

#ifndef POOLSERVE_KERNELS_CPU_ARENA_H_
#define POOLSERVE_KERNELS_CPU_ARENA_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <vector>

#include "kernels/core/buffer_pool.h"
#include "kernels/cpu/sweep.h"

namespace poolserve::cpu {

// Hands out memory like a stack. Ordinary tiles fit in a block that belongs to the thread and so
// stays in its cache; the rest comes from the pool. A thread may have one arena at a time.
class Arena {
 public:
  // Gives back, when it ends, all that was taken since it began.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), used_(arena.used_), extra_(arena.extra_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      arena_.used_ = used_;
      if (arena_.extra_.size() > extra_) arena_.extra_.resize(extra_);
    }

   private:
    Arena& arena_;
    int64_t used_;
    size_t extra_;
  };

  explicit Arena(BufferPool& pool) : pool_(pool), block_(ThreadBlock()) {}

  // Aligned, and with room after it for loops that overread or write whole vectors. Like the
  // containers that describe a tile, it throws std::bad_alloc.
  std::byte* Take(int64_t bytes) {
    bytes = (bytes + kOverreadBytes + kMaxVectorBytes - 1) / kMaxVectorBytes * kMaxVectorBytes;
    if (used_ + bytes <= kBlockBytes) {
      used_ += bytes;
      return block_ + used_ - bytes;
    }
    absl::StatusOr<Buffer> buffer = pool_.Take(bytes);
    if (!buffer.ok()) throw std::bad_alloc();
    return extra_.emplace_back(*std::move(buffer)).get();
  }

 private:
  static constexpr int64_t kBlockBytes = 2 << 20;

  static std::byte* ThreadBlock() {
    // Uninitialised, so that a thread pays only for the pages that it uses.
    thread_local const auto block =
        std::make_unique_for_overwrite<VectorBytes[]>(kBlockBytes / kMaxVectorBytes);
    return reinterpret_cast<std::byte*>(block.get());
  }

  BufferPool& pool_;
  std::byte* const block_;
  int64_t used_ = 0;
  std::vector<Buffer> extra_;
};

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_ARENA_H_
