#include "kernels/opencl/device_queue.h"

#include <algorithm>
#include <utility>

namespace poolserve::opencl {
namespace {

constexpr int64_t kSlotBytes = 8 << 20;

template <class Byte>
int64_t End(const Piece<Byte>& piece) {
  return piece.offset + std::ssize(piece.bytes);
}

// Calls copy(part, where it lies in the slot) for the parts within a slot's length of `start`.
template <class Byte, class Copy>
void ForEachPart(std::span<const Piece<Byte>> pieces, int64_t start, Copy copy) {
  auto piece = std::ranges::upper_bound(pieces, start, {}, End<Byte>);
  for (; piece != pieces.end() && piece->offset < start + kSlotBytes; ++piece) {
    const int64_t begin = std::max(piece->offset, start);
    const int64_t end = std::min(End(*piece), start + kSlotBytes);
    copy(piece->bytes.subspan(begin - piece->offset, end - begin), begin - start);
  }
}

}  // namespace

void DeviceQueue::Slot::Wait() {
  if (moved() != nullptr) std::exchange(moved, {}).wait();
}

DeviceQueue::DeviceQueue(const cl::Context& context, const cl::Device& device)
    : commands_(context, device, CL_QUEUE_PROFILING_ENABLE),
      // Mapping such a buffer is how OpenCL gives page-locked memory.
      staging_(context, CL_MEM_ALLOC_HOST_PTR, 2 * kSlotBytes) {
  auto* const memory = static_cast<std::byte*>(
      commands_.enqueueMapBuffer(staging_, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, 2 * kSlotBytes));
  slots_[0].memory = memory;
  slots_[1].memory = memory + kSlotBytes;
}

DeviceQueue::~DeviceQueue() {
  // The C calls, which do not throw: the device may have failed.
  clEnqueueUnmapMemObject(commands_(), staging_(), slots_[0].memory, 0, nullptr, nullptr);
  clFinish(commands_());
}

void DeviceQueue::Write(const cl::Buffer& buffer, std::span<const Upload> pieces) {
  if (pieces.empty()) return;
  const int64_t end = End(pieces.back());
  for (int64_t start = pieces[0].offset; start < end; start += kSlotBytes) {
    std::swap(slots_[0], slots_[1]);
    Slot& slot = slots_[0];
    slot.Wait();
    ForEachPart(pieces, start, [&](std::span<const std::byte> part, int64_t at) {
      std::ranges::copy(part, slot.memory + at);
    });
    commands_.enqueueWriteBuffer(buffer, CL_FALSE, start, std::min(kSlotBytes, end - start),
                                 slot.memory, nullptr, &slot.moved);
    commands_.flush();
  }
}

void DeviceQueue::Read(const cl::Buffer& buffer, std::span<const Download> pieces) {
  if (pieces.empty()) return;
  const int64_t end = End(pieces.back());
  // The queue is in order, so a slot's last upload ends before this begins.
  const auto fetch = [&](Slot& slot, int64_t start) {
    commands_.enqueueReadBuffer(buffer, CL_FALSE, start, std::min(kSlotBytes, end - start),
                                slot.memory, nullptr, &slot.moved);
    commands_.flush();
  };
  fetch(slots_[0], pieces[0].offset);
  for (int64_t start = pieces[0].offset; start < end; start += kSlotBytes) {
    if (start + kSlotBytes < end) fetch(slots_[1], start + kSlotBytes);
    slots_[0].Wait();
    ForEachPart(pieces, start, [&](std::span<std::byte> part, int64_t at) {
      std::copy_n(slots_[0].memory + at, part.size(), part.data());
    });
    std::swap(slots_[0], slots_[1]);
  }
}

}  // namespace poolserve::opencl
