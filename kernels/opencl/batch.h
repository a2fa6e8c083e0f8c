// Lays out a batch of requests in one device buffer, the arena, and lists its launches.

#ifndef POOLSERVE_KERNELS_OPENCL_BATCH_H_
#define POOLSERVE_KERNELS_OPENCL_BATCH_H_

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "kernels/core/backend.h"
#include "kernels/opencl/device_kernel.h"
#include "kernels/opencl/device_queue.h"

namespace poolserve::opencl {

// One op, for all the requests that agree on its passes and on the resident tensors that it reads.
struct Launches {
  const DeviceKernel* kernel;     // That of the request with the most samples.
  std::array<cl_mem, 3> sources;  // Of x, the mask and the weights. Null means the arena.
  double cost = 0;
  std::vector<JobParams> jobs;
  int64_t jobs_offset = 0;
};

// The arena holds, in order: what stays on the device, what is downloaded, overflow flags that go
// both ways, and what is uploaded. So each direction is one range.
class Batch {
 public:
  // Gives the device's own copy of a job's input, or null if it must be uploaded.
  using FindCopy = std::function<cl_mem(const Job&, ValueId)>;

  Batch(std::span<Job* const> jobs, const FindCopy& find_copy);
  Batch(const Batch&) = delete;

  int64_t arena_bytes() const { return arena_bytes_; }
  std::span<const Upload> uploads() const { return uploads_; }
  std::span<const Launches> launches() const { return launches_; }
  std::span<const Download> downloads() const { return downloads_; }

  // After the download: fails the jobs whose exact results left int64.
  void ReportOverflows() const;

 private:
  struct Place {
    cl_mem buffer = nullptr;
    int64_t offset = -1;
  };
  struct Member {
    Job* job;
    std::vector<Place> values;
    std::vector<JobParams> ops;
  };

  int64_t Reserve(int64_t bytes);
  int64_t AddUpload(std::span<const ByteRange> ranges);
  template <class T>
  int64_t AddTable(std::span<T> entries);

  void PlaceScratch(Member& member);
  void PlaceOutputs(Member& member);
  void PlaceInputs(Member& member, const FindCopy& find_copy);
  int64_t AddOperand(const Broadcast& broadcast, int64_t offset);
  void AddLaunches(size_t index);

  std::vector<Member> members_;
  std::deque<Operand> operands_;
  std::vector<int32_t> overflows_;  // One for each op of each member.
  int64_t overflows_offset_ = 0;
  int64_t arena_bytes_ = 0;
  std::vector<Upload> uploads_;
  std::vector<Launches> launches_;
  std::vector<Download> downloads_;
};

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_BATCH_H_
