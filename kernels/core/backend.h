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

  // Scratch memory: for each thread that runs it on the host, and for the request on a device.
  virtual int64_t workspace_bytes() const = 0;
  // An estimate of the work, in elements read and written.
  virtual double cost() const = 0;

  // Why the heuristic should try the next algorithm first, or empty.
  virtual std::string drawback() const { return ""; }

  // The same kernel at other settings, for a profile to try. They all give the same bits.
  struct Variant {
    std::string name;
    std::unique_ptr<const Kernel> kernel;
  };
  virtual std::vector<Variant> Variants() const { return {}; }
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
  // One for each input. While an owner lives, its bytes do not change and a device may keep them.
  absl::InlinedVector<const std::weak_ptr<const void>*, 4> owners;
  // One for each of the plan's outputs. Others may write there too, so never read one back.
  absl::InlinedVector<std::byte*, 4> outputs;
  // One for each op if any has segments: private copies, already validated.
  std::vector<SegmentTable> segment_tables;
  // Set by a backend that has transfers: the time that the batch's kernels took without them.
  double kernel_seconds = 0;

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

struct BackendStats {
  int64_t compiles = 0;
  // Memory on the device.
  int64_t used_bytes = 0;
  int64_t idle_bytes = 0;
  int64_t resident_bytes = 0;
};

// Thread-safe. A fault of the device fails its jobs with FAILED_PRECONDITION, and a lack of memory
// with UNAVAILABLE.
class Backend {
 public:
  enum class Kind : uint8_t { kHost, kAccelerator, kHostBehindDriver };

  virtual ~Backend() = default;

  virtual const std::string& name() const = 0;  // As requests name it: "cpu".
  virtual std::string description() const = 0;
  virtual Kind kind() const { return Kind::kHost; }

  // In order of preference. Dispatch, explain and the tests all read this list.
  virtual std::span<const Algorithm> algorithms() const = 0;

  // A batch stops growing at this sum of its kernels' costs.
  virtual double max_batch_cost() const = 0;

  // The jobs' plans differ at most in their leading length, and their kernels come from this
  // backend. `threads` is how many may run tiles at once.
  virtual std::unique_ptr<Execution> Start(std::span<Job* const> jobs, BufferPool& pool,
                                           int threads) = 0;

  // Blocks until `kernel` will run at its full speed, so that it can be timed.
  virtual void WarmUp(const Kernel& /*kernel*/) {}
  // After a fault, lets the next batch start the device afresh.
  virtual void Recover() {}
  // Frees the copies of inputs whose owners are gone.
  virtual void Tidy() {}
  virtual BackendStats stats() const { return {}; }
};

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CORE_BACKEND_H_
