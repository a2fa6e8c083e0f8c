#include "server/dispatcher.h"

#include <algorithm>
#include <vector>

#include "server/grpc_call.h"

namespace poolserve::server {

Dispatcher::Dispatcher(State& state, const Methods& methods, bool offers_shared_memory,
                       grpc::AsyncGenericService& service, EventLoop& loop)
    : state_(state), offers_shared_memory_(offers_shared_memory), service_(service), loop_(loop) {
  for (const auto& [path, method] : methods) {
    routes_[path] = {&method, &state.metrics.ForMethod(path)};
  }
  // Enough that a burst of calls seldom has to wait in gRPC's own queue.
  constexpr int kCallsAwaited = 64;
  for (int i = 0; i < kCallsAwaited; ++i) GrpcCall::Await(*this);
}

void Dispatcher::NotifyWatchers() { ForEachCall(&GrpcCall::RepeatWatch); }

void Dispatcher::Drain() { ForEachCall(&GrpcCall::Drain); }

void Dispatcher::ReleaseStaleReservations() { ForEachCall(&GrpcCall::ReleaseStaleReservation); }

void Dispatcher::ForEachCall(void (GrpcCall::*action)()) {
  loop_.Post([this, action] {
    // An action may destroy its own call, but no other.
    for (auto next = calls_.begin(); next != calls_.end();) ((*next++)->*action)();
  });
}

void Dispatcher::ShedReads() {
  loop_.Post([this] {
    // A small message is read within this time, and frees nothing if it is dropped.
    const Clock::time_point recent = Clock::now() - std::chrono::milliseconds(5);
    std::vector<GrpcCall*> readers;
    for (GrpcCall* call : calls_) {
      if (call->reading_since() < recent) readers.push_back(call);
    }
    std::ranges::sort(readers, std::greater(), &GrpcCall::reading_since);
    readers.resize((readers.size() + 1) / 2);
    for (GrpcCall* call : readers) call->RefuseForMemory();
    if (!readers.empty()) state_.metrics.CountShedReads(std::ssize(readers));
  });
}

void Dispatcher::AwaitMemory(GrpcCall& call) {
  if (waiting_.empty()) loop_.Soon([this] { AdmitWaitingCalls(); });
  waiting_.push_back(&call);
}

void Dispatcher::AdmitWaitingCalls() {
  // First come, first served. But once a millisecond all get a turn, if only to give up.
  const Clock::time_point now = Clock::now();
  while (!waiting_.empty() && waiting_.front()->TryEndWait(now)) waiting_.pop_front();
  if (now >= next_sweep_) {
    next_sweep_ = now + std::chrono::milliseconds(1);
    std::erase_if(waiting_, [now](GrpcCall* call) { return call->TryEndWait(now); });
  }
  if (!waiting_.empty()) loop_.Soon([this] { AdmitWaitingCalls(); });
}

}  // namespace poolserve::server
