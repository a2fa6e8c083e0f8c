// What the engine asks of a device.

#ifndef POOLSERVE_KERNELS_CORE_BACKEND_H_
#define POOLSERVE_KERNELS_CORE_BACKEND_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/buffer_pool.h"
#include "kernels/core/plan.h"
#include "kernels/core/segment_table.h"

namespace poolserve {

// One op, prepared by one algorithm. Immutable, and shared by every request with the same plan.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Scratch memory for each thread that runs it.
  virtual int64_t workspace_bytes() const = 0;
  // An estimate of the work, in elements read and written.
  virtual double cost() const = 0;
};

struct Algorithm {
  std::string name;
  // Declines with FAILED_PRECONDITION and the reason.
  std::function<absl::StatusOr<std::unique_ptr<const Kernel>>(const Op&)> prepare;
};

// One request, as a backend sees it. The engine keeps all of it alive until the execution ends.
class Job {
 public:
  const Plan* plan = nullptr;
  std::span<const std::unique_ptr<const Kernel>> kernels;  // One for each op.
  absl::InlinedVector<const TensorView*, 4> inputs;
  // One for each of the plan's outputs. Others may write there too, so never read one back.
  absl::InlinedVector<std::byte*, 4> outputs;
  // One for each op if any has segments: private copies, already validated.
  std::vector<SegmentTable> segment_tables;

  // Thread-safe. The first failure stands, and the job's remaining tiles are skipped.
  void Fail(absl::Status status) {
    if (!failed_.exchange(true)) status_ = std::move(status);
  }
  bool failed() const { return failed_.load(std::memory_order_relaxed); }
  // Only once no tile is running.
  const absl::Status& status() const { return status_; }

 private:
  std::atomic<bool> failed_ = false;
  absl::Status status_;
};

// A batch on its way through a device, as a series of stages. The tiles of a stage may run in any
// order and on any threads at once.
class Execution {
 public:
  virtual ~Execution() = default;

  // Called at the start, and whenever all tiles of a stage have run, or have been skipped because
  // every job has failed. Returns the number of tiles in the next stage, or 0 when every job has
  // its results or has failed.
  virtual int64_t NextStage() = 0;
  virtual void RunTile(int64_t tile) = 0;
};

// Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const std::string& name() const = 0;  // As requests name it: "cpu".
  virtual std::string description() const = 0;

  // In order of preference. Dispatch, explain and the tests all read this list.
  virtual std::span<const Algorithm> algorithms() const = 0;

  // A batch stops growing at this sum of its kernels' costs.
  virtual double max_batch_cost() const = 0;

  // The jobs' plans differ at most in their leading length, and their kernels come from this
  // backend. `threads` is how many may run tiles at once.
  virtual std::unique_ptr<Execution> Start(std::span<Job* const> jobs, BufferPool& pool,
                                           int threads) = 0;
};

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CORE_BACKEND_H_
