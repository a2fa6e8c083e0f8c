// One gRPC call, from its headers to its status. Every method is served as a stream of raw bytes,
// which lets even a unary call be refused before its message is buffered.

#ifndef POOLSERVE_SERVER_GRPC_CALL_H_
#define POOLSERVE_SERVER_GRPC_CALL_H_

#include <grpcpp/generic/async_generic_service.h>

#include <list>
#include <map>
#include <optional>

#include "server/dispatcher.h"
#include "server/method.h"

namespace poolserve::server {

// Each event changes the state and then calls Advance, which alone starts operations and which
// destroys the call when nothing refers to it any more.
class GrpcCall final : public Call {
 public:
  // Makes a call that waits for a client.
  static void Await(Dispatcher& dispatcher) { new GrpcCall(dispatcher); }

  void Answer(int64_t position, const absl::StatusOr<MessageWriter>& reply) override;
  void ContinueUpload() override;
  void OnLoop(absl::AnyInvocable<void()> task) override;

  // For the dispatcher, which describes them.
  void RepeatWatch();
  void Drain();
  void RefuseForMemory();
  void ReleaseStaleReservation();
  // Returns false if the call must go on waiting for memory.
  bool TryEndWait(Clock::time_point now);
  // The far future, unless a read is in progress that ending the call would stop.
  Clock::time_point reading_since() const;

 private:
  enum class Reading { kIdle, kAwaitingMemory, kInProgress, kEnded };

  struct Reply {
    grpc::ByteBuffer bytes;
    Quota::Share memory;
  };

  explicit GrpcCall(Dispatcher& dispatcher);
  ~GrpcCall() override;

  void OnArrival(bool ok);
  void OnRead(bool ok);
  void OnWritten(bool ok);
  void OnDone();

  absl::Status Admit();
  void Deliver(Incoming message);
  Incoming Wrap(grpc::ByteBuffer& buffer);
  // The call ends with the first such status, once its messages are answered and the replies sent.
  void Close(absl::Status status);

  void Advance();
  bool WantsMessage() const;
  bool TryStartRead();
  void StartWrite();
  void Record(absl::StatusCode code);

  Method::Flow flow() const { return route_->method->flow; }
  bool is_stream() const {
    return route_ != nullptr &&
           (flow() == Method::Flow::kStream || flow() == Method::Flow::kOrderedStream);
  }

  Dispatcher& dispatcher_;
  State& state_;
  const Dispatcher::Route* route_ = nullptr;
  std::list<GrpcCall*>::iterator entry_;
  Quota::Share stream_share_;
  Quota::Share window_share_;

  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  EventLoop::Event arrived_ = [this](bool ok) { OnArrival(ok); };
  EventLoop::Event read_ = [this](bool ok) { OnRead(ok); };
  EventLoop::Event written_ = [this](bool ok) { OnWritten(ok); };
  EventLoop::Event done_ = [this](bool /*ok*/) { OnDone(); };

  Reading reading_ = Reading::kIdle;
  Clock::time_point reading_changed_;
  Quota::Share read_reservation_;
  grpc::ByteBuffer read_buffer_;  // A watch keeps its message here.
  std::optional<int64_t> last_message_size_;
  int64_t delivered_ = 0;
  int64_t unanswered_ = 0;

  std::map<int64_t, Reply> replies_;  // In the order in which they are to go.
  int64_t answered_ = 0;
  int64_t replies_started_ = 0;
  int64_t unsent_bytes_ = 0;
  Quota::Share write_memory_;
  bool writing_ = false;
  bool flush_scheduled_ = false;

  std::optional<absl::Status> status_;
  bool status_sent_ = false;
  bool recorded_ = false;
  bool delivering_ = false;
  bool ended_ = false;  // gRPC has said that the call is over.
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_GRPC_CALL_H_
