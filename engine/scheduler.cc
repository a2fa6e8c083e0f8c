#include "engine/scheduler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

namespace poolserve {
namespace {

constexpr int kTilesPerTurn = 16;
constexpr uint64_t kTurnsPerOldest = 8;
// Waking a sleeping thread takes longer than fewer tiles do.
constexpr int64_t kTilesWorthAWakeUp = 4;
// A thread that shared a stage usually finds the next within this time.
constexpr auto kSpinTime = std::chrono::microseconds(40);

// Costs within a factor of four are served in order of arrival.
int SizeClass(double cost) { return std::ilogb(cost + 1) / 2; }

template <class Condition>
bool SpinUntil(Condition condition) {
  const Clock::time_point give_up = Clock::now() + kSpinTime;
  while (!condition()) {
    if (Clock::now() > give_up) return false;
  }
  return true;
}

}  // namespace

struct Scheduler::Ticket {
  Task* task;
  int size_class;
  uint64_t number;
  Clock::time_point arrived;
  std::atomic<bool>* finished;  // Set when a caller is waiting in Run.
};

struct Scheduler::Batch {
  absl::InlinedVector<Ticket, 1> tickets;  // The first stands for the batch in the queue's order.
  std::unique_ptr<Execution> execution;
  Clock::time_point started;
  int workers = 0;
  bool shared = false;  // Several threads have worked on it at once.
  int64_t tiles = 0;    // In this stage; 0 between stages.
  std::atomic<int64_t> next_tile = 0;

  bool HasTiles() const { return next_tile.load(std::memory_order_relaxed) < tiles; }
};

Scheduler::Scheduler(SchedulerOptions options) : options_(std::move(options)) {
  for (int i = 0; i < options_.threads; ++i) workers_.emplace_back([this] { WorkerLoop(); });
}

Scheduler::~Scheduler() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  work_offered_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

absl::Status Scheduler::Submit(Task& task) {
  Lock lock(mutex_);
  if (absl::Status status = Admit(task); !status.ok()) return status;
  const Ticket ticket = MakeTicket(task, nullptr);
  if (task.tiny && busy_ < options_.threads && waiting_.empty()) {
    WorkHere(ticket, lock);
  } else {
    Enqueue(ticket);
  }
  return absl::OkStatus();
}

absl::Status Scheduler::Run(Task& task) {
  std::atomic<bool> finished = false;
  const auto is_finished = [&] { return finished.load(std::memory_order_acquire); };
  Lock lock(mutex_);
  if (absl::Status status = Admit(task); !status.ok()) return status;
  const Ticket ticket = MakeTicket(task, &finished);
  if (busy_ < options_.threads && waiting_.empty()) {
    WorkHere(ticket, lock);
    if (is_finished()) return absl::OkStatus();
    lock.unlock();
    if (SpinUntil(is_finished)) return absl::OkStatus();
    lock.lock();
  } else {
    Enqueue(ticket);
  }
  task_finished_.wait(lock, is_finished);
  return absl::OkStatus();
}

Scheduler::Load Scheduler::load() const {
  const Lock lock(mutex_);
  return load_;
}

absl::Status Scheduler::Admit(const Task& task) {
  if (load_.tasks > 0 &&
      (load_.tasks >= options_.max_tasks || task.bytes > options_.max_bytes - load_.bytes)) {
    return absl::UnavailableError(absl::StrCat("the queue is full, with ", load_.tasks,
                                               " requests and ", load_.bytes,
                                               " bytes; try again shortly"));
  }
  const int size_class = SizeClass(task.cost);
  double ahead = 0;
  for (const Ticket& ticket : waiting_) {
    if (ticket.size_class <= size_class) ahead += ticket.task->cost;
  }
  if (ahead > options_.max_cost_ahead * options_.threads) {
    return absl::UnavailableError("the queue holds too much work; try again shortly");
  }
  ++load_.tasks;
  tiny_tasks_ += task.tiny ? 1 : 0;
  load_.bytes += task.bytes;
  return absl::OkStatus();
}

Scheduler::Ticket Scheduler::MakeTicket(Task& task, std::atomic<bool>* finished) {
  return {&task, SizeClass(task.cost), tickets_issued_++, options_.now(), finished};
}

void Scheduler::Enqueue(const Ticket& ticket) {
  waiting_.push_back(ticket);
  arrivals_.fetch_add(1, std::memory_order_relaxed);
  WakeWorkers(1);
}

// The caller serves its own task alone, and hands it to the workers once others are waiting.
void Scheduler::WorkHere(const Ticket& ticket, Lock& lock) {
  ++busy_;
  Batch& batch = *running_.emplace_back(std::make_unique<Batch>());
  batch.tickets.push_back(ticket);
  while (TakeTurn(batch, lock) && batch.HasTiles() && waiting_.empty()) {
  }
  --busy_;
  const auto has_tiles = [](const auto& other) { return other->HasTiles(); };
  if (!waiting_.empty() || std::ranges::any_of(running_, has_tiles)) WakeWorkers(1);
}

void Scheduler::WorkerLoop() {
  Lock lock(mutex_);
  bool expects_more = false;
  while (true) {
    if (Batch* batch = busy_ < options_.threads ? NextBatch() : nullptr) {
      expects_more = batch->shared || batch->workers > 0;
      ++busy_;
      TakeTurn(*batch, lock);
      --busy_;
    } else if (stopping_ && load_.tasks == 0) {
      work_offered_.notify_all();
      return;
    } else if (expects_more) {
      const uint64_t seen = offers_.load(std::memory_order_relaxed);
      const auto offered = [&] { return offers_.load(std::memory_order_relaxed) != seen; };
      ++spinning_;
      lock.unlock();
      // Trying for the lock keeps this thread awake while the one that offers still holds it.
      expects_more = SpinUntil([&] { return offered() && lock.try_lock(); });
      if (!expects_more) lock.lock();
      --spinning_;
    } else {
      work_offered_.wait(lock);
    }
  }
}

Scheduler::Batch* Scheduler::NextBatch() {
  const bool oldest_first = (turns_ + 1) % kTurnsPerOldest == 0;
  const auto rank = [&](const Ticket& ticket) {
    return std::pair(oldest_first ? 0 : ticket.size_class, ticket.number);
  };
  Batch* best = nullptr;
  for (const auto& batch : running_) {
    if (batch->HasTiles() &&
        (best == nullptr || rank(batch->tickets[0]) < rank(best->tickets[0]))) {
      best = batch.get();
    }
  }
  const auto first = std::ranges::min_element(waiting_, {}, rank);
  if (first != waiting_.end() && (best == nullptr || rank(*first) < rank(best->tickets[0]))) {
    best = &OpenBatch(first - waiting_.begin());
    if (!waiting_.empty()) WakeWorkers(1);
  }
  if (best != nullptr) ++turns_;
  return best;
}

Scheduler::Batch& Scheduler::OpenBatch(size_t first_waiting) {
  Batch& batch = *running_.emplace_back(std::make_unique<Batch>());
  const Task& first = *waiting_[first_waiting].task;
  batch.tickets.push_back(waiting_[first_waiting]);
  double cost = first.cost;
  std::erase_if(waiting_, [&](const Ticket& ticket) {
    if (ticket.task == &first) return true;
    if (std::ssize(batch.tickets) >= options_.max_batch_size ||
        cost + ticket.task->cost > first.max_batch_cost ||
        ticket.task->batch_key != first.batch_key) {
      return false;
    }
    cost += ticket.task->cost;
    batch.tickets.push_back(ticket);
    return true;
  });
  return batch;
}

bool Scheduler::TakeTurn(Batch& batch, Lock& lock) {
  if (batch.tiles == 0 && !Advance(batch, lock)) return false;
  if (++batch.workers > 1) batch.shared = true;
  const uint64_t arrivals_seen = arrivals_.load(std::memory_order_relaxed);
  // The oldest's turn keeps tiny tasks waiting for one tile only.
  const int most = tiny_tasks_ > 0 && !batch.tickets[0].task->tiny ? 1 : kTilesPerTurn;
  lock.unlock();
  RunTiles(batch, most, arrivals_seen);
  // Other threads hold the lock only briefly, and sleeping for it would cost more than a tile.
  if (!lock.try_lock() && !SpinUntil([&] { return lock.try_lock(); })) lock.lock();
  return --batch.workers > 0 || batch.HasTiles() || Advance(batch, lock);
}

bool Scheduler::Advance(Batch& batch, Lock& lock) {
  batch.tiles = 0;
  lock.unlock();
  if (batch.execution == nullptr) {
    batch.started = options_.now();
    if (!FailExpired(batch)) {
      absl::InlinedVector<Task*, 8> tasks;
      for (const Ticket& ticket : batch.tickets) {
        if (!ticket.task->failed()) tasks.push_back(ticket.task);
      }
      batch.execution = tasks.front()->Start(tasks);
    }
  }
  const int64_t tiles = batch.execution != nullptr ? batch.execution->NextStage() : 0;
  if (tiles == 0) {
    Retire(batch, lock);
    return false;
  }
  lock.lock();
  batch.tiles = tiles;
  batch.next_tile.store(0, std::memory_order_relaxed);
  if (tiles > 1) WakeWorkers(tiles >= kTilesWorthAWakeUp ? tiles - 1 : 0);
  return true;
}

void Scheduler::RunTiles(Batch& batch, int most, uint64_t arrivals_seen) {
  for (int i = 0; i < most; ++i) {
    const int64_t tile = batch.next_tile.fetch_add(1, std::memory_order_relaxed);
    if (tile >= batch.tiles) return;
    if (FailExpired(batch)) {
      batch.next_tile.store(batch.tiles, std::memory_order_relaxed);
      return;
    }
    batch.execution->RunTile(tile);
    if (arrivals_.load(std::memory_order_relaxed) != arrivals_seen) return;
  }
}

// Returns whether every task of the batch has now failed.
bool Scheduler::FailExpired(Batch& batch) const {
  bool all_failed = true;
  Clock::time_point now = Clock::time_point::min();
  for (const Ticket& ticket : batch.tickets) {
    Task& task = *ticket.task;
    if (task.failed()) continue;
    if (task.deadline != Clock::time_point::max() && now == Clock::time_point::min()) {
      now = options_.now();
    }
    if (task.cancelled != nullptr && task.cancelled->load(std::memory_order_relaxed)) {
      task.Fail(absl::CancelledError("the request was cancelled"));
    } else if (now >= task.deadline) {
      task.Fail(absl::DeadlineExceededError("the request's deadline passed"));
    } else {
      all_failed = false;
    }
  }
  return all_failed;
}

// Called without the lock, and returns with it.
void Scheduler::Retire(Batch& batch, Lock& lock) {
  const Clock::time_point ended = options_.now();
  batch.execution.reset();
  const auto tickets = std::move(batch.tickets);
  // The queue has room again before anyone hears that their request is done.
  lock.lock();
  for (const Ticket& ticket : tickets) {
    --load_.tasks;
    tiny_tasks_ -= ticket.task->tiny ? 1 : 0;
    load_.bytes -= ticket.task->bytes;
  }
  const Clock::time_point started = batch.started;
  std::erase_if(running_, [&](const auto& other) { return other.get() == &batch; });
  lock.unlock();
  for (const Ticket& ticket : tickets) {
    ticket.task->Finish(
        {static_cast<int>(tickets.size()), started - ticket.arrived, ended - started});
  }
  lock.lock();
  for (const Ticket& ticket : tickets) {
    if (ticket.finished == nullptr) continue;
    ticket.finished->store(true, std::memory_order_release);
    task_finished_.notify_all();
  }
}

void Scheduler::WakeWorkers(int64_t wanted) {
  offers_.fetch_add(1, std::memory_order_relaxed);
  for (int64_t i = std::min<int64_t>(wanted, options_.threads - busy_); i > spinning_; --i) {
    work_offered_.notify_one();
  }
}

}  // namespace poolserve
