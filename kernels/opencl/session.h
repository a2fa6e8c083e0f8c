// An open device: its context, programs, memory and queues. A fault ends it.

#ifndef POOLSERVE_KERNELS_OPENCL_SESSION_H_
#define POOLSERVE_KERNELS_OPENCL_SESSION_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "kernels/opencl/batch.h"
#include "kernels/opencl/device_memory.h"
#include "kernels/opencl/device_queue.h"
#include "kernels/opencl/program_store.h"

namespace poolserve::opencl {

// Thread-safe. Each thread that runs a batch has a queue to itself, so one batch's transfers
// overlap another's kernels. All of it throws cl::Error.
class Session {
 public:
  Session(const cl::Device& device, const OpenClOptions& options, std::atomic<int64_t>& compiles);

  // Blocks until the jobs have their results. If memory runs out, frees what is idle and tries once
  // more.
  void Run(std::span<Job* const> jobs);

  ProgramStore& programs() { return programs_; }
  DeviceMemory& memory() { return memory_; }

 private:
  void RunOnce(std::span<Job* const> jobs);
  void RunOn(DeviceQueue& queue, std::span<Job* const> jobs);
  cl::Event Launch(const DeviceQueue& queue, const cl::Buffer& arena, const Launches& launches,
                   Pass pass);

  const cl::Device device_;
  const cl::Context context_;
  ProgramStore programs_;
  DeviceMemory memory_;

  std::mutex mutex_;
  std::vector<std::unique_ptr<DeviceQueue>> idle_queues_;
};

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_SESSION_H_
