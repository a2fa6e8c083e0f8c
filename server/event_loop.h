// A thread that handles the events of one completion queue, and tasks from other threads. All the
// state of a call belongs to one loop, and so needs no lock.

#ifndef POOLSERVE_SERVER_EVENT_LOOP_H_
#define POOLSERVE_SERVER_EVENT_LOOP_H_

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"

namespace poolserve::server {

class EventLoop {
 public:
  using Task = absl::AnyInvocable<void()>;
  // What each tag on the queue points to.
  using Event = absl::AnyInvocable<void(bool ok)>;

  EventLoop();
  // No operation may be pending, nor any thread about to Post.
  ~EventLoop();

  grpc::ServerCompletionQueue* queue() { return queue_.get(); }
  bool IsCurrent() const { return std::this_thread::get_id() == thread_.get_id(); }

  // Thread-safe.
  void Post(Task task);

  // These two are for the loop's own thread. The first waits for a pause in the events, though not
  // for long; the second for the next event, or a millisecond.
  void WhenIdle(Task task) { when_idle_.push_back(std::move(task)); }
  void Soon(Task task) { soon_.push_back(std::move(task)); }

 private:
  void Run();
  void RunPosted();

  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::vector<Task> when_idle_;
  std::vector<Task> soon_;
  bool stopping_ = false;

  // Cancelling an alarm wakes the loop directly, where one that expires goes by a timer thread.
  grpc::Alarm alarm_;
  Event woken_ = [this](bool /*ok*/) { RunPosted(); };
  std::mutex mutex_;
  std::vector<Task> posted_;
  bool alarm_armed_ = false;

  std::thread thread_;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_EVENT_LOOP_H_
