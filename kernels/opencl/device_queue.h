// A command queue, with pinned memory for its transfers to pass through.

#ifndef POOLSERVE_KERNELS_OPENCL_DEVICE_QUEUE_H_
#define POOLSERVE_KERNELS_OPENCL_DEVICE_QUEUE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/opencl/bindings.h"

namespace poolserve::opencl {

// Bytes on the host, and where they lie in a device's buffer. Lists of them are in that order.
template <class Byte>
struct Piece {
  int64_t offset;
  std::span<Byte> bytes;
};
using Upload = Piece<const std::byte>;
using Download = Piece<std::byte>;

// For one thread at a time. Pieces that fit one staging slot move as one transfer. More than that
// go through two slots in turn, so that the host copies one while the device moves the other.
class DeviceQueue {
 public:
  DeviceQueue(const cl::Context& context, const cl::Device& device);
  ~DeviceQueue();

  const cl::CommandQueue& commands() const { return commands_; }

  // Returns once it has read the pieces, which may be before they reach the device.
  void Write(const cl::Buffer& buffer, std::span<const Upload> pieces);
  // Returns once the pieces are filled.
  void Read(const cl::Buffer& buffer, std::span<const Download> pieces);

 private:
  struct Slot {
    std::byte* memory;
    cl::Event moved;

    void Wait();
  };

  cl::CommandQueue commands_;
  cl::Buffer staging_;
  std::array<Slot, 2> slots_;
};

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_DEVICE_QUEUE_H_
