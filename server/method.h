// What a service sees of gRPC: messages in, and one answer for each.

#ifndef POOLSERVE_SERVER_METHOD_H_
#define POOLSERVE_SERVER_METHOD_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "engine/request.h"
#include "formats/grpc_bytes.h"
#include "formats/wire.h"
#include "server/quota.h"

namespace poolserve::server {

struct Incoming {
  ReceivedBytes bytes;
  Quota::Share memory;  // Its amount is the message's size.
  Clock::time_point received;
  int64_t position = 0;        // In the call.
  bool end_of_upload = false;  // Then there is no message.
};

// What a service keeps between the messages of an upload.
class Session {
 public:
  virtual ~Session() = default;
  // The call was cancelled, so the client may not have had its reply.
  virtual void Abandon() {}
};

// It lives at least until each of its messages has been answered. Only OnLoop is thread-safe.
class Call {
 public:
  virtual ~Call() = default;

  // Each message gets exactly one of these two. An error ends the call.
  virtual void Answer(int64_t position, const absl::StatusOr<MessageWriter>& reply) = 0;
  virtual void ContinueUpload() = 0;

  // Runs `task` on the call's own thread: at once, if the call's handler is the caller.
  virtual void OnLoop(absl::AnyInvocable<void()> task) = 0;

  bool offers_shared_memory = false;
  Clock::time_point deadline = Clock::time_point::max();
  std::atomic<bool> cancelled = false;
  std::unique_ptr<Session> session;
  // Set once the metrics have a request of this call. If it fails without one, that counts as one.
  bool request_recorded = false;
};

struct Method {
  enum class Flow {
    kUnary,
    kStream,         // A reply for each message, as soon as it is ready.
    kOrderedStream,  // The same, in the order of the messages.
    kUpload,         // Many messages, and one reply.
    kWatch,          // One message, handled again when the server stops being ready.
  };
  enum class Role {
    kHealth,   // Needs no token, and is served however full the server is.
    kControl,  // Its messages are small, so they need not wait for memory.
    kStore,
    kRun,
  };
  using Handler = std::function<void(Call&, Incoming)>;

  Flow flow;
  Role role;
  Handler handler;
};

// By path, such as "/poolserve.v1.PoolService/Run".
using Methods = std::map<std::string, Method>;

// Adapts a function that answers at once, and whose messages hold no tensors.
template <typename RequestMessage, typename ResponseMessage>
Method::Handler Immediate(
    int64_t max_bytes,
    std::function<absl::Status(const Call&, const RequestMessage&, ResponseMessage&)> function) {
  return [max_bytes, function = std::move(function)](Call& call, Incoming message) {
    RequestMessage request;
    ResponseMessage response;
    absl::Status status = ParseAround(message.bytes.ranges(), {}, max_bytes, request).status();
    if (status.ok()) status = function(call, request, response);
    if (!status.ok()) return call.Answer(message.position, status);
    call.Answer(message.position, MessageWriter(response));
  };
}

// The same for a member function, which keeps its service alive.
template <typename Service, typename RequestMessage, typename ResponseMessage>
Method::Handler Immediate(int64_t max_bytes, const std::shared_ptr<Service>& service,
                          absl::Status (Service::*member)(const Call&, const RequestMessage&,
                                                          ResponseMessage&)) {
  return Immediate<RequestMessage, ResponseMessage>(max_bytes, std::bind_front(member, service));
}

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_METHOD_H_
