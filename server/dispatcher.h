// The calls of one gRPC server on one event loop: accepts them, and lets them read as memory
// allows.

#ifndef POOLSERVE_SERVER_DISPATCHER_H_
#define POOLSERVE_SERVER_DISPATCHER_H_

#include <atomic>
#include <deque>
#include <list>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/event_loop.h"
#include "server/method.h"
#include "server/state.h"

namespace grpc {
class AsyncGenericService;
}  // namespace grpc

namespace poolserve::server {

class GrpcCall;

// The public functions are thread-safe.
class Dispatcher {
 public:
  // The server that `service` is registered with must have started. `methods` must outlive this.
  Dispatcher(State& state, const Methods& methods, bool offers_shared_memory,
             grpc::AsyncGenericService& service, EventLoop& loop);

  // Tells health watchers that the server is no longer ready.
  void NotifyWatchers();
  // Ends streams once they have answered what they have read.
  void Drain();
  // Refuses the younger half of the calls that are in the middle of a read.
  void ShedReads();
  // Frees what was reserved for reads that are idle or slow, which the memory guard still covers.
  void ReleaseStaleReservations();

  // After the server's shutdown: every call has been destroyed.
  bool finished() const { return live_calls_ == 0; }

 private:
  friend class GrpcCall;

  struct Route {
    const Method* method;
    Metrics::MethodSeries* series;
  };

  void ForEachCall(void (GrpcCall::*action)());
  void AwaitMemory(GrpcCall& call);
  void AdmitWaitingCalls();

  State& state_;
  const bool offers_shared_memory_;
  grpc::AsyncGenericService& service_;
  EventLoop& loop_;
  absl::flat_hash_map<std::string, Route> routes_;
  std::list<GrpcCall*> calls_;
  std::deque<GrpcCall*> waiting_;
  Clock::time_point next_sweep_;
  std::atomic<int64_t> live_calls_ = 0;  // Includes those still waiting for a client.
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_DISPATCHER_H_
