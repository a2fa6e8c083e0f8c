// One gRPC server: some listeners that offer the same methods to the same callers.

#ifndef POOLSERVE_SERVER_FRONTEND_H_
#define POOLSERVE_SERVER_FRONTEND_H_

#include <memory>
#include <span>
#include <vector>

#include "server/dispatcher.h"
#include "server/listener.h"

namespace grpc {
class Server;
}  // namespace grpc

namespace poolserve::server {

class Frontend {
 public:
  struct Options {
    std::vector<std::unique_ptr<Listener>> listeners;
    std::shared_ptr<grpc::ServerCredentials> credentials;
    Methods methods;
    bool offers_shared_memory = false;
  };

  // All frontends share the loops: gRPC has one set of sockets for the process, and threads that
  // take turns to poll it pay for each turn.
  Frontend(State& state, Options options, std::span<EventLoop> loops);
  // Shutdown must have returned, and the engine's threads and the loops have ended.
  ~Frontend();

  const std::vector<std::unique_ptr<Listener>>& listeners() const { return options_.listeners; }
  void Tell(void (Dispatcher::*action)());

  // Closes the connections, and waits until each call has been destroyed.
  void Shutdown();

 private:
  Options options_;
  std::unique_ptr<grpc::AsyncGenericService> service_;
  std::vector<std::unique_ptr<Dispatcher>> dispatchers_;
  std::unique_ptr<grpc::ServerCompletionQueue> unused_queue_;  // A builder insists on its own.
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_FRONTEND_H_
