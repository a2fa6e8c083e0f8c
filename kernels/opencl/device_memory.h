// A device's buffers: a pool for batches, and copies of resident tensors.

#ifndef POOLSERVE_KERNELS_OPENCL_DEVICE_MEMORY_H_
#define POOLSERVE_KERNELS_OPENCL_DEVICE_MEMORY_H_

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "kernels/core/backend.h"
#include "kernels/opencl/bindings.h"

namespace poolserve::opencl {

// Thread-safe.
class DeviceMemory {
 public:
  using Owner = std::weak_ptr<const void>;

  DeviceMemory(cl::Context context, const cl::Device& device);

  // Dropping the pointer returns the buffer to the pool, which must outlive it.
  std::shared_ptr<const cl::Buffer> Take(int64_t bytes);

  // The copy of a resident tensor. If there is none, `fill` makes one, which pushes out the least
  // recently used. Null if the tensor is too large to keep.
  cl::Buffer CopyOf(const Owner& owner, int64_t bytes,
                    const std::function<void(const cl::Buffer&)>& fill);

  void DropOrphans();
  // Frees all that no batch is using.
  void Release();

  int64_t max_buffer_bytes() const { return max_buffer_bytes_; }
  BackendStats stats() const;

 private:
  struct Block {
    cl::Buffer buffer;
    int64_t bytes;
    uint64_t last_use = 0;
  };

  void Return(Block block);
  int64_t IdleBytes() const;
  int64_t ResidentBytes() const;

  const cl::Context context_;
  const int64_t max_buffer_bytes_;
  const int64_t max_idle_bytes_;
  const int64_t max_resident_bytes_;

  std::mutex filling_mutex_;  // So that requests that arrive together upload a tensor once.
  mutable std::mutex mutex_;
  std::list<Block> idle_;  // Most recently used first.
  std::map<Owner, Block, std::owner_less<>> copies_;
  uint64_t uses_ = 0;
  int64_t used_bytes_ = 0;
};

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_DEVICE_MEMORY_H_
