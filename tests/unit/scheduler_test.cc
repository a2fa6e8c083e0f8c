// The queue and the batcher, on made-up tasks and a clock that moves only when a test moves it.

#include "engine/scheduler.h"

#include <deque>
#include <latch>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace poolserve {
namespace {

using absl::StatusCode;
using std::chrono::hours;
using ::testing::Each;
using ::testing::ElementsAre;

constexpr double kLarge = 1e6;

class FakeTask : public Task {
 public:
  std::unique_ptr<Execution> Start(std::span<Task* const> batch) override {
    started_with = static_cast<int>(batch.size());
    return std::make_unique<Stages>(*this);
  }
  void Fail(absl::Status failure) override {
    if (!failed_.exchange(true)) code = failure.code();
  }
  bool failed() const override { return failed_; }
  void Finish(const Report& given) override {
    report = given;
    on_finish();
    finished.count_down();
  }

  // The first task of a batch stands for all of it in these two.
  std::vector<int64_t> stages = {1};  // The number of tiles in each.
  std::function<void(size_t stage, int64_t tile)> on_tile = [](size_t, int64_t) {};
  std::function<void()> on_finish = [] {};

  int started_with = 0;  // The size of the batch that it led.
  std::atomic<int> tiles_run = 0;
  StatusCode code = StatusCode::kOk;
  Report report{};
  std::latch finished{1};

 private:
  struct Stages : Execution {
    explicit Stages(FakeTask& first) : task(first) {}
    int64_t NextStage() override { return next < task.stages.size() ? task.stages[next++] : 0; }
    void RunTile(int64_t tile) override {
      task.on_tile(next - 1, tile);
      ++task.tiles_run;
    }

    FakeTask& task;
    size_t next = 0;
  };

  std::atomic<bool> failed_ = false;
};

class SchedulerTest : public ::testing::Test {
 protected:
  void TearDown() override { Drain(); }

  void Open(SchedulerOptions options = {}) {
    options.now = [this] { return now_.load(); };
    scheduler_ = std::make_unique<Scheduler>(std::move(options));
  }

  FakeTask& Make(std::string_view key, double cost = 1) {
    FakeTask& task = tasks_.emplace_back();
    task.batch_key = key;
    task.cost = cost;
    task.max_batch_cost = 100;
    return task;
  }
  FakeTask& Submit(FakeTask& task) {
    EXPECT_EQ(scheduler_->Submit(task), absl::OkStatus());
    return task;
  }

  // Keeps one worker inside a tile until Drain.
  void HoldAWorker(std::string_view key = "held") {
    FakeTask& task = Make(key);
    task.on_tile = [this](size_t, int64_t) {
      ++held_;
      held_.notify_all();
      released_.wait(false);
    };
    const int before = held_;
    Submit(task);
    held_.wait(before);
  }

  // Lets everything finish, and closes the scheduler.
  void Drain() {
    released_ = true;
    released_.notify_all();
    scheduler_.reset();
  }

  void Pass(Clock::duration time) { now_ = now_.load() + time; }
  // Makes `task` add `name` to the order with each of its tiles. For one worker only.
  FakeTask& Noted(char name, FakeTask& task) {
    task.on_tile = [this, name](size_t, int64_t) { order_ += name; };
    return task;
  }

  std::atomic<Clock::time_point> now_ = Clock::time_point(hours(1));
  std::string order_;
  std::deque<FakeTask> tasks_;
  std::atomic<int> held_ = 0;
  std::atomic<bool> released_ = false;
  std::unique_ptr<Scheduler> scheduler_;
};

TEST_F(SchedulerTest, BatchesWaitingTasksThatShareAKey) {
  Open();
  HoldAWorker();
  std::vector<FakeTask*> tasks;
  for (const char* key : {"a", "b", "a", "c", "b", "a"}) {
    tasks.push_back(&Submit(Make(key, 4.0 + static_cast<double>(tasks.size()))));
  }
  Drain();
  std::vector<std::pair<int, int>> led_and_reported;
  for (const FakeTask* task : tasks) {
    led_and_reported.emplace_back(task->started_with, task->report.batch_size);
  }
  EXPECT_EQ(led_and_reported,
            (std::vector<std::pair<int, int>>{{3, 3}, {2, 2}, {0, 3}, {1, 1}, {0, 2}, {0, 3}}));
}

TEST_F(SchedulerTest, BoundsABatchInTasksAndInCost) {
  Open({.max_batch_size = 3});
  HoldAWorker();
  for (const double cost : {1, 1, 1, 1}) Submit(Make("many", cost));
  for (const double cost : {50, 50, 50, 101}) Submit(Make("heavy", cost));
  Drain();
  std::vector<int> sizes;
  for (const FakeTask& task : tasks_) sizes.push_back(task.report.batch_size);
  EXPECT_THAT(sizes, ElementsAre(1, 3, 3, 3, 1, 2, 2, 1, 1));
}

TEST_F(SchedulerTest, WaitsForNoCompanyWhileAWorkerIsIdle) {
  Open({.threads = 2});
  HoldAWorker("a");
  FakeTask& task = Submit(Make("a"));
  task.finished.wait();
  EXPECT_EQ(task.report.batch_size, 1);
}

TEST_F(SchedulerTest, ReportsEachTasksOwnTimeInTheQueue) {
  Open();
  HoldAWorker();
  FakeTask& early = Make("a");
  early.stages = {2, 1};
  early.on_tile = [&](size_t, int64_t) { Pass(hours(10)); };
  Submit(early);
  Pass(hours(2));
  const FakeTask& late = Submit(Make("a"));
  Pass(hours(3));
  Drain();
  EXPECT_EQ(early.report.queue_time, hours(5));
  EXPECT_EQ(late.report.queue_time, hours(3));
  EXPECT_EQ(early.report.compute_time, hours(30));
  EXPECT_EQ(late.report.compute_time, hours(30));
}

TEST_F(SchedulerTest, NeverStartsATaskThatExpiredInTheQueue) {
  Open();
  HoldAWorker();
  const auto submit = [&](std::string_view key, Clock::duration allowed) -> FakeTask& {
    FakeTask& task = Make(key);
    task.deadline = now_.load() + allowed;
    return Submit(task);
  };
  const FakeTask& alone = submit("a", hours(1));
  const FakeTask& leader = submit("b", hours(1));
  const FakeTask& in_time = submit("b", hours(1) + Clock::duration(1));
  Pass(hours(1));
  Drain();
  for (const FakeTask* task : {&alone, &leader}) {
    EXPECT_EQ(task->code, StatusCode::kDeadlineExceeded);
    EXPECT_EQ(task->started_with, 0);
  }
  EXPECT_EQ(in_time.code, StatusCode::kOk);
  EXPECT_EQ(in_time.started_with, 1);
}

TEST_F(SchedulerTest, StopsABatchAtTheTileWhereItsLastTaskExpires) {
  Open();
  HoldAWorker();
  FakeTask& first = Make("a");
  FakeTask& second = Make("a");
  first.stages = {100, 100};
  first.on_tile = [&](size_t, int64_t) { Pass(hours(1)); };
  first.deadline = now_.load() + hours(3);
  second.deadline = now_.load() + hours(40);
  Submit(first);
  Submit(second);
  Drain();
  EXPECT_EQ(first.tiles_run, 40);
  EXPECT_EQ(first.code, StatusCode::kDeadlineExceeded);
  EXPECT_EQ(second.code, StatusCode::kDeadlineExceeded);
}

TEST_F(SchedulerTest, ServesCheapWorkFirstAndLikeWorkInOrderOfArrival) {
  Open();
  HoldAWorker();
  Submit(Noted('A', Make("A", 1.1 * kLarge)));
  Submit(Noted('b', Make("b", 12)));
  Submit(Noted('C', Make("C", 1.05 * kLarge)));
  Submit(Noted('d', Make("d", 10)));
  Drain();
  EXPECT_EQ(order_, "bdAC");
}

TEST_F(SchedulerTest, LetsASmallTaskPassALargeOneBetweenTwoTiles) {
  Open();
  FakeTask& small = Noted('s', Make("small"));
  FakeTask& large = Make("large", kLarge);
  large.stages = {6};
  large.on_tile = [&](size_t, int64_t tile) {
    order_ += 'L';
    if (tile == 2) Submit(small);
  };
  Submit(large).finished.wait();
  small.finished.wait();
  EXPECT_EQ(order_, "LLLsLLL");
}

TEST_F(SchedulerTest, DoesNotStarveALargeTask) {
  Open({.max_batch_size = 1});
  HoldAWorker();
  Submit(Noted('L', Make("large", kLarge)));
  for (int i = 0; i < 100; ++i) Submit(Noted('s', Make("small")));
  Drain();
  EXPECT_GT(order_.find('L'), 0);
  EXPECT_LT(order_.find('L'), 10);
}

TEST_F(SchedulerTest, RunsATinyTaskOnItsCallerOnlyInAFreePlace) {
  Open();
  std::vector<bool> on_caller;
  const auto submit_tiny = [&] {
    FakeTask& task = Make("tiny");
    task.tiny = true;
    task.on_tile = [&, caller = std::this_thread::get_id()](size_t, int64_t) {
      on_caller.push_back(std::this_thread::get_id() == caller);
    };
    Submit(task);
  };
  submit_tiny();
  HoldAWorker();
  submit_tiny();
  Drain();
  EXPECT_THAT(on_caller, ElementsAre(true, false));
}

TEST_F(SchedulerTest, SharesAStageAmongAllWorkers) {
  Open({.threads = 3});
  std::latch all_inside(3);
  FakeTask& task = Make("a", kLarge);
  task.stages = {30};
  task.on_tile = [&](size_t, int64_t tile) {
    if (tile < 3) all_inside.arrive_and_wait();
  };
  ASSERT_EQ(scheduler_->Run(task), absl::OkStatus());
  EXPECT_EQ(task.tiles_run, 30);
}

TEST_F(SchedulerTest, RunsEachTileOnceAndInItsStageOnNoMoreThreadsThanAllowed) {
  constexpr int kThreads = 2;
  constexpr int kTasks = 200;
  const std::vector<int64_t> stages = {20, 1, 3, 20};
  const std::vector<int> tiles_before = {0, 20, 21, 24};
  Open({.threads = kThreads, .max_batch_size = 1});
  std::vector<std::vector<int>> runs(kTasks, std::vector<int>(44));
  std::atomic<int> inside = 0;
  for (int i = 0; i < kTasks; ++i) {
    FakeTask& task = Make("a", 1 << i % 20);
    task.tiny = i % 5 == 0;
    task.stages = stages;
    task.on_tile = [&, i](size_t stage, int64_t tile) {
      EXPECT_LE(++inside, kThreads);
      EXPECT_GE(tasks_[i].tiles_run, tiles_before[stage]);
      ++runs[i][tiles_before[stage] + tile];
      if (tile == 0) std::this_thread::yield();
      --inside;
    };
  }
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&, caller] {
      for (int i = caller; i < kTasks; i += 4) {
        EXPECT_TRUE((i % 3 == 0 ? scheduler_->Submit(tasks_[i]) : scheduler_->Run(tasks_[i])).ok());
      }
    });
  }
  callers.clear();
  Drain();
  EXPECT_THAT(runs, Each(Each(1)));
}

TEST_F(SchedulerTest, RefusesOnlyTasksThatWouldWaitBehindTooMuchWork) {
  Open({.threads = 2, .max_cost_ahead = kLarge});
  HoldAWorker();
  HoldAWorker();
  for (int i = 0; i < 3; ++i) Submit(Make("large", kLarge));
  FakeTask& refused = Make("large", kLarge);
  EXPECT_EQ(scheduler_->Submit(refused).code(), StatusCode::kUnavailable);
  Submit(Make("small"));
  EXPECT_EQ(scheduler_->load().tasks, 6);
  Drain();
  EXPECT_FALSE(refused.finished.try_wait());
}

TEST_F(SchedulerTest, TakesAnyTaskWhenEmptyAndHasRoomAgainBeforeItAnswers) {
  Open({.max_bytes = 10});
  FakeTask& first = Make("a");
  FakeTask& second = Make("a");
  first.bytes = second.bytes = 1000;
  first.on_tile = [&](size_t, int64_t) {
    EXPECT_EQ(scheduler_->load().bytes, 1000);
    EXPECT_EQ(scheduler_->Submit(second).code(), StatusCode::kUnavailable);
  };
  first.on_finish = [&] { Submit(second); };
  Submit(first).finished.wait();
  Drain();
  EXPECT_EQ(second.tiles_run, 1);
}

}  // namespace
}  // namespace poolserve
