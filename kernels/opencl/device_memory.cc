#include "kernels/opencl/device_memory.h"

#include <algorithm>
#include <bit>

namespace poolserve::opencl {
namespace {

// Four sizes to each doubling, so that a buffer serves many requests and wastes little.
int64_t RoundedUp(int64_t bytes) {
  const auto step =
      static_cast<int64_t>(std::max<uint64_t>(std::bit_floor<uint64_t>(bytes) / 4, 64 << 10));
  return CeilDiv(bytes, step) * step;
}

int64_t GlobalBytes(const cl::Device& device) {
  return static_cast<int64_t>(device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>());
}

}  // namespace

DeviceMemory::DeviceMemory(cl::Context context, const cl::Device& device)
    : context_(std::move(context)),
      max_buffer_bytes_(static_cast<int64_t>(device.getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>())),
      max_idle_bytes_(std::min(GlobalBytes(device) / 16, int64_t{2} << 30)),
      max_resident_bytes_(GlobalBytes(device) / 2) {}

std::shared_ptr<const cl::Buffer> DeviceMemory::Take(int64_t bytes) {
  Block block{.bytes = std::max(bytes, std::min(RoundedUp(bytes), max_buffer_bytes_))};
  std::unique_lock lock(mutex_);
  if (const auto idle = std::ranges::find(idle_, block.bytes, &Block::bytes); idle != idle_.end()) {
    block = std::move(*idle);
    idle_.erase(idle);
  } else {
    lock.unlock();
    block.buffer = cl::Buffer(context_, CL_MEM_READ_WRITE, block.bytes);
    lock.lock();
  }
  used_bytes_ += block.bytes;
  const std::shared_ptr<Block> lent(new Block(std::move(block)), [this](Block* returned) {
    Return(std::move(*std::unique_ptr<Block>(returned)));
  });
  return {lent, &lent->buffer};
}

void DeviceMemory::Return(Block block) {
  const std::lock_guard lock(mutex_);
  used_bytes_ -= block.bytes;
  if (block.bytes > max_idle_bytes_) return;
  idle_.push_front(std::move(block));
  while (IdleBytes() > max_idle_bytes_) idle_.pop_back();
}

cl::Buffer DeviceMemory::CopyOf(const Owner& owner, int64_t bytes,
                                const std::function<void(const cl::Buffer&)>& fill) {
  if (bytes == 0 || bytes > std::min(max_resident_bytes_, max_buffer_bytes_)) return {};
  const auto find = [&]() -> cl::Buffer {
    const std::lock_guard lock(mutex_);
    const auto copy = copies_.find(owner);
    if (copy == copies_.end()) return {};
    copy->second.last_use = ++uses_;
    return copy->second.buffer;
  };
  if (cl::Buffer copy = find(); copy() != nullptr) return copy;
  const std::lock_guard filling(filling_mutex_);
  if (cl::Buffer copy = find(); copy() != nullptr) return copy;

  DropOrphans();
  std::unique_lock lock(mutex_);
  while (ResidentBytes() + bytes > max_resident_bytes_) {
    copies_.erase(
        std::ranges::min_element(copies_, {}, [](auto& copy) { return copy.second.last_use; }));
  }
  lock.unlock();
  cl::Buffer copy(context_, CL_MEM_READ_ONLY, bytes);
  fill(copy);
  lock.lock();
  copies_[owner] = {copy, bytes, ++uses_};
  return copy;
}

void DeviceMemory::DropOrphans() {
  const std::lock_guard lock(mutex_);
  std::erase_if(copies_, [](const auto& copy) { return copy.first.expired(); });
}

void DeviceMemory::Release() {
  const std::lock_guard lock(mutex_);
  idle_.clear();
  copies_.clear();
}

int64_t DeviceMemory::IdleBytes() const {
  int64_t bytes = 0;
  for (const Block& block : idle_) bytes += block.bytes;
  return bytes;
}

int64_t DeviceMemory::ResidentBytes() const {
  int64_t bytes = 0;
  for (const auto& [owner, block] : copies_) bytes += block.bytes;
  return bytes;
}

BackendStats DeviceMemory::stats() const {
  const std::lock_guard lock(mutex_);
  return {.used_bytes = used_bytes_, .idle_bytes = IdleBytes(), .resident_bytes = ResidentBytes()};
}

}  // namespace poolserve::opencl
