// Reuses the memory of results and workspace, so that a steady load causes no page faults.

#ifndef POOLSERVE_KERNELS_CORE_BUFFER_POOL_H_
#define POOLSERVE_KERNELS_CORE_BUFFER_POOL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"

namespace poolserve {

class BufferPool;

struct ReturnToPool {
  std::shared_ptr<BufferPool> pool;
  int size_class = 0;

  void operator()(std::byte* data) const;
};

// Uninitialised memory, aligned to a cache line. It may outlive every other owner of its pool.
using Buffer = std::unique_ptr<std::byte[], ReturnToPool>;

// Thread-safe. Create it with std::make_shared.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  struct Stats {
    int64_t used_bytes = 0;
    int64_t idle_bytes = 0;
    int64_t allocations = 0;  // Times that the pool has had to ask the system.
  };

  explicit BufferPool(int64_t max_idle_bytes) : max_idle_bytes_(max_idle_bytes) {}
  ~BufferPool();

  // UNAVAILABLE when the system has no memory to give.
  absl::StatusOr<Buffer> Take(int64_t bytes);

  Stats stats() const;

 private:
  friend struct ReturnToPool;

  struct Idle {
    std::byte* data;
    uint64_t returned_at;
  };

  void Return(std::byte* data, int size_class);
  void FreeOldest();

  const int64_t max_idle_bytes_;
  mutable std::mutex mutex_;
  std::vector<std::vector<Idle>> idle_;  // By size class, oldest first.
  uint64_t returns_ = 0;
  Stats stats_;
};

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CORE_BUFFER_POOL_H_
