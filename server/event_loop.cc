#include "server/event_loop.h"

#include <grpcpp/server_builder.h>
#include <pthread.h>

#include <utility>

namespace poolserve::server {
namespace {

// A task may add others, which wait for their own turn.
void RunAll(std::vector<EventLoop::Task>& tasks) {
  for (EventLoop::Task& task : std::exchange(tasks, {})) task();
}

}  // namespace

EventLoop::EventLoop()
    : queue_(grpc::ServerBuilder().AddCompletionQueue()), thread_([this] { Run(); }) {}

EventLoop::~EventLoop() {
  Post([this] { stopping_ = true; });
  thread_.join();
}

void EventLoop::Post(Task task) {
  std::unique_lock lock(mutex_);
  posted_.push_back(std::move(task));
  const bool wake = std::exchange(alarm_armed_, false);
  lock.unlock();
  if (wake) alarm_.Cancel();
}

void EventLoop::RunPosted() {
  std::unique_lock lock(mutex_);
  std::vector<Task> tasks = std::exchange(posted_, {});
  lock.unlock();
  RunAll(tasks);
  if (stopping_) return queue_->Shutdown();

  constexpr int kNeverInHours = 50 * 365 * 24;
  alarm_.Set(queue_.get(), gpr_time_from_hours(kNeverInHours, GPR_TIMESPAN), &woken_);
  lock.lock();
  const bool more = !posted_.empty();
  alarm_armed_ = !more;
  lock.unlock();
  if (more) alarm_.Cancel();
}

void EventLoop::Run() {
  constexpr int kMostEventsBeforeIdle = 32;
  pthread_setname_np(pthread_self(), "poolserve-io");
  RunPosted();
  for (int busy_events = 0;;) {
    gpr_timespec deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    if (!soon_.empty()) deadline = gpr_time_from_millis(1, GPR_TIMESPAN);
    if (!when_idle_.empty()) deadline = gpr_inf_past(GPR_CLOCK_MONOTONIC);
    void* tag = nullptr;
    bool ok = false;
    const auto result = queue_->AsyncNext(&tag, &ok, deadline);
    if (result == grpc::CompletionQueue::SHUTDOWN) return;
    if (result == grpc::CompletionQueue::GOT_EVENT) (*static_cast<Event*>(tag))(ok);
    if (!soon_.empty()) RunAll(soon_);
    if (!when_idle_.empty() &&
        (result == grpc::CompletionQueue::TIMEOUT || ++busy_events == kMostEventsBeforeIdle)) {
      busy_events = 0;
      RunAll(when_idle_);
    }
  }
}

}  // namespace poolserve::server
