// The queue, the batcher and the workers. It knows tasks and tiles, not tensors.

#ifndef POOLSERVE_ENGINE_SCHEDULER_H_
#define POOLSERVE_ENGINE_SCHEDULER_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "engine/request.h"
#include "kernels/core/backend.h"

namespace poolserve {

class Task {
 public:
  struct Report {
    int batch_size;
    Clock::duration queue_time;
    Clock::duration compute_time;
  };

  virtual ~Task() = default;

  // Starts `batch`, whose first task is this one.
  virtual std::unique_ptr<Execution> Start(std::span<Task* const> batch) = 0;
  // May be called from several threads at once, while the task runs.
  virtual void Fail(absl::Status status) = 0;
  virtual bool failed() const = 0;
  // The scheduler's last use of a task that it has accepted.
  virtual void Finish(const Report& report) = 0;

  std::string_view batch_key;  // Tasks with equal keys may run as one batch.
  double cost = 0;
  double max_batch_cost = 0;
  int64_t bytes = 0;
  // So small that the thread that brings it should run it, if a worker's place is free.
  bool tiny = false;
  Clock::time_point deadline = Clock::time_point::max();
  const std::atomic<bool>* cancelled = nullptr;
};

struct SchedulerOptions {
  int threads = 1;
  int64_t max_tasks = 4096;
  int64_t max_bytes = int64_t{2} << 30;
  // A task is refused if more than this is waiting before it, for each thread: about a second.
  double max_cost_ahead = 4e9;
  int max_batch_size = 64;
  std::function<Clock::time_point()> now = Clock::now;
};

// Thread-safe. At most `threads` threads run tiles at once, callers included. They serve the
// cheapest work first, and look up between tiles; a share of their turns goes to the oldest, so
// that nothing starves. A batch is whatever is waiting when a worker comes free.
class Scheduler {
 public:
  struct Load {
    int64_t tasks = 0;  // Waiting or running.
    int64_t bytes = 0;
  };

  explicit Scheduler(SchedulerOptions options);
  // Finishes the tasks that it has accepted.
  ~Scheduler();

  // UNAVAILABLE when the queue is full, and the task is then left alone.
  absl::Status Submit(Task& task);
  // The same, but returns only once the task has finished.
  absl::Status Run(Task& task);

  Load load() const;

 private:
  struct Ticket;
  struct Batch;
  using Lock = std::unique_lock<std::mutex>;

  absl::Status Admit(const Task& task);
  Ticket MakeTicket(Task& task, std::atomic<bool>* finished);
  void Enqueue(const Ticket& ticket);
  void WorkHere(const Ticket& ticket, Lock& lock);

  void WorkerLoop();
  Batch* NextBatch();
  Batch& OpenBatch(size_t first_waiting);
  // Each of these two lets go of the lock meanwhile, and returns whether the batch still exists.
  bool TakeTurn(Batch& batch, Lock& lock);
  bool Advance(Batch& batch, Lock& lock);
  void RunTiles(Batch& batch, int most, uint64_t arrivals_seen);
  bool FailExpired(Batch& batch) const;
  void Retire(Batch& batch, Lock& lock);
  void WakeWorkers(int64_t wanted);

  const SchedulerOptions options_;

  mutable std::mutex mutex_;
  std::condition_variable work_offered_;
  std::condition_variable task_finished_;
  std::vector<Ticket> waiting_;  // Oldest first.
  std::vector<std::unique_ptr<Batch>> running_;
  Load load_;
  int64_t tiny_tasks_ = 0;
  int busy_ = 0;      // Threads that hold a worker's place.
  int spinning_ = 0;  // Idle workers that need no waking.
  uint64_t tickets_issued_ = 0;
  uint64_t turns_ = 0;
  bool stopping_ = false;

  // Written under the lock, and watched without it.
  std::atomic<uint64_t> arrivals_ = 0;
  std::atomic<uint64_t> offers_ = 0;

  std::vector<std::thread> workers_;
};

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_SCHEDULER_H_
