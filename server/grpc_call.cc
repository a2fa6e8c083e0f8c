#include "server/grpc_call.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "formats/errors.h"
#include "server/log.h"

namespace poolserve::server {
namespace {

using Flow = Method::Flow;
using Role = Method::Role;

// How long a new call may wait for memory. The wait also slows clients that retry at once.
constexpr std::chrono::milliseconds kLongestWait(200);
constexpr std::chrono::seconds kLongestReservation(2);

// A stream stops reading at either of these.
constexpr int64_t kMostRequestsInFlight = 128;
constexpr int64_t kMostUnsentBytes = 16 << 20;

absl::Status Draining() { return absl::UnavailableError("the server is stopping; try again"); }

absl::Status OutOfMemory() {
  return absl::UnavailableError("the server's memory is full (--max-memory-bytes); try again");
}

grpc::Status ToGrpc(const absl::Status& status) {
  // A status travels in headers, where clients take 8 KB, and a byte can become three.
  constexpr size_t kLongestMessage = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kLongestMessage))};
}

}  // namespace

GrpcCall::GrpcCall(Dispatcher& dispatcher) : dispatcher_(dispatcher), state_(dispatcher.state_) {
  ++dispatcher_.live_calls_;
  offers_shared_memory = dispatcher.offers_shared_memory_;
  context_.AsyncNotifyWhenDone(&done_);
  grpc::ServerCompletionQueue* queue = dispatcher.loop_.queue();
  dispatcher.service_.RequestCall(&context_, &stream_, queue, queue, &arrived_);
}

GrpcCall::~GrpcCall() { --dispatcher_.live_calls_; }

void GrpcCall::OnArrival(bool ok) {
  if (!ok) {
    delete this;  // The server has shut down. No other event follows.
    return;
  }
  Await(dispatcher_);
  entry_ = dispatcher_.calls_.insert(dispatcher_.calls_.end(), this);
  if (absl::Status refusal = Admit(); !refusal.ok()) Close(std::move(refusal));
  Advance();
}

absl::Status GrpcCall::Admit() {
  if (const auto found = dispatcher_.routes_.find(context_.method());
      found != dispatcher_.routes_.end()) {
    route_ = &found->second;
  }
  const bool is_health = route_ != nullptr && route_->method->role == Role::kHealth;
  if (is_health) return state_.draining && flow() == Flow::kWatch ? Draining() : absl::OkStatus();

  if (state_.token.required()) {
    const auto& metadata = context_.client_metadata();
    const auto header = metadata.find("authorization");
    if (header == metadata.end() ||
        !state_.token.Accepts({header->second.data(), header->second.size()})) {
      return absl::UnauthenticatedError(
          "the token is missing or wrong; send the metadata \"authorization: Bearer TOKEN\"");
    }
  }
  if (route_ == nullptr) {
    return absl::UnimplementedError("there is no method " + Quoted(context_.method()) + " here");
  }
  std::optional<Quota::Share> share = state_.admission.streams().TryTake(1);
  if (!share) return absl::UnavailableError("too many calls are open (--max-streams); try again");
  // In this order, a drain that has seen no open call can be sure that none will start.
  if (state_.draining) return Draining();
  stream_share_ = *std::move(share);
  window_share_ = state_.admission.memory().Take(state_.options.limits.stream_window_bytes);

  if (const auto end = context_.deadline(); end != decltype(end)::max()) {
    deadline = Clock::now() + std::min<Clock::duration>(end - std::chrono::system_clock::now(),
                                                        std::chrono::years(1));
  }
  return absl::OkStatus();
}

void GrpcCall::OnRead(bool ok) {
  read_reservation_ = {};
  const bool more_may_come = ok && flow() != Flow::kUnary && flow() != Flow::kWatch;
  reading_ = more_may_come ? Reading::kIdle : Reading::kEnded;
  const auto size = static_cast<int64_t>(read_buffer_.Length());
  const int64_t limit = state_.options.limits.max_message_bytes;
  if (status_) {
    read_buffer_.Clear();
  } else if (!ok && flow() == Flow::kUpload) {
    Deliver({.received = Clock::now(), .end_of_upload = true});
  } else if (!ok) {
    Close(is_stream() ? absl::OkStatus() : absl::InvalidArgumentError("the call had no message"));
  } else if (size > limit) {
    read_buffer_.Clear();
    Close(absl::ResourceExhaustedError(
        absl::StrCat("the message has ", size, " bytes, and the limit is ", limit,
                     " (--max-message-bytes); send large inputs in chunks")));
  } else {
    if (route_->method->role != Role::kHealth) state_.admission.NoteMessage(size, delivered_ == 0);
    state_.metrics.CountReceived(size);
    last_message_size_ = size;
    if (flow() == Flow::kWatch) return RepeatWatch();
    Deliver(Wrap(read_buffer_));
  }
  Advance();
}

Incoming GrpcCall::Wrap(grpc::ByteBuffer& buffer) {
  Quota::Share memory = state_.admission.memory().Take(static_cast<int64_t>(buffer.Length()));
  return {ReceivedBytes(buffer), std::move(memory), Clock::now()};
}

void GrpcCall::Deliver(Incoming message) {
  message.position = delivered_++;
  ++unanswered_;
  delivering_ = true;
  route_->method->handler(*this, std::move(message));
  delivering_ = false;
}

void GrpcCall::Answer(int64_t position, const absl::StatusOr<MessageWriter>& reply) {
  --unanswered_;
  if (!reply.ok()) {
    status_ = reply.status();
  } else if (!cancelled) {
    replies_.emplace(flow() == Flow::kOrderedStream ? position : answered_++,
                     Reply{reply->ToBuffer(), state_.admission.memory().Take(reply->size())});
    unsent_bytes_ += reply->size();
    if (flow() == Flow::kUnary || flow() == Flow::kUpload) Close(absl::OkStatus());
  }
  Advance();
}

void GrpcCall::ContinueUpload() {
  --unanswered_;
  Advance();
}

void GrpcCall::OnLoop(absl::AnyInvocable<void()> task) {
  if (dispatcher_.loop_.IsCurrent() && delivering_) return task();
  dispatcher_.loop_.Post(std::move(task));
}

void GrpcCall::OnWritten(bool ok) {
  writing_ = false;
  unsent_bytes_ -= write_memory_.amount();
  write_memory_ = {};
  if (!ok) cancelled = true;
  if (!cancelled && !replies_.empty()) StartWrite();
  Advance();
}

void GrpcCall::OnDone() {
  ended_ = true;
  if (context_.IsCancelled()) cancelled = true;
  Advance();
}

void GrpcCall::RepeatWatch() {
  if (!status_ && flow() == Flow::kWatch && reading_ == Reading::kEnded) {
    grpc::ByteBuffer copy = read_buffer_;
    Deliver(Wrap(copy));
  }
  Advance();
}

void GrpcCall::Drain() {
  if (!status_ && (is_stream() || flow() == Flow::kWatch)) Close(Draining());
  Advance();
}

void GrpcCall::RefuseForMemory() {
  Close(OutOfMemory());
  // The status would have to wait behind these, while the message goes on growing.
  if (unanswered_ > 0 || writing_ || !replies_.empty()) context_.TryCancel();
  Advance();
}

void GrpcCall::ReleaseStaleReservation() {
  if (reading_since() < Clock::now() - kLongestReservation) read_reservation_ = {};
}

Clock::time_point GrpcCall::reading_since() const {
  const bool stoppable = reading_ == Reading::kInProgress && !status_sent_ && !cancelled;
  return stoppable ? reading_changed_ : Clock::time_point::max();
}

bool GrpcCall::TryEndWait(Clock::time_point now) {
  if (!status_ && TryStartRead()) return true;
  // A stream that is under way has no such limit: to it, the wait is back-pressure.
  if (delivered_ == 0 && now - reading_changed_ > kLongestWait) Close(OutOfMemory());
  if (!status_) return false;
  reading_ = Reading::kEnded;
  Advance();
  return true;
}

void GrpcCall::Close(absl::Status status) {
  if (!status_) status_ = std::move(status);
}

bool GrpcCall::WantsMessage() const {
  if (status_ || reading_ != Reading::kIdle) return false;
  if (!is_stream()) return unanswered_ == 0;
  return unanswered_ + std::ssize(replies_) < kMostRequestsInFlight &&
         unsent_bytes_ < kMostUnsentBytes;
}

bool GrpcCall::TryStartRead() {
  // An upload has reserved its whole size with its first message.
  const bool exempt =
      route_->method->role <= Role::kControl || (flow() == Flow::kUpload && delivered_ > 0);
  if (!exempt) {
    const bool others_are_first = reading_ == Reading::kIdle && !dispatcher_.waiting_.empty();
    if (others_are_first) return false;
    std::optional<Quota::Share> reservation = state_.admission.TryRead(last_message_size_);
    if (!reservation) return false;
    read_reservation_ = *std::move(reservation);
  }
  reading_ = Reading::kInProgress;
  reading_changed_ = Clock::now();
  stream_.Read(&read_buffer_, &read_);
  return true;
}

void GrpcCall::StartWrite() {
  if (replies_.begin()->first != replies_started_) return;  // An earlier one is not ready.
  Reply reply = std::move(replies_.extract(replies_.begin()).mapped());
  ++replies_started_;
  writing_ = true;
  write_memory_ = std::move(reply.memory);
  state_.metrics.CountSent(write_memory_.amount());
  grpc::WriteOptions options;
  if (flow() == Flow::kUnary || flow() == Flow::kUpload) {
    status_sent_ = true;
    Record(absl::StatusCode::kOk);
    return stream_.WriteAndFinish(reply.bytes, options, grpc::Status::OK, &written_);
  }
  // The first reply carries the headers, and such a write would never complete if it were held
  // back.
  if (replies_started_ > 1 && replies_.contains(replies_started_)) options.set_buffer_hint();
  stream_.Write(reply.bytes, options, &written_);
}

void GrpcCall::Advance() {
  if (delivering_) return;  // The handler's caller comes back here.
  if (cancelled) {
    Close(absl::CancelledError());
    replies_.clear();
  }

  if (WantsMessage() && !TryStartRead()) {
    reading_ = Reading::kAwaitingMemory;
    reading_changed_ = Clock::now();
    dispatcher_.AwaitMemory(*this);
  }

  if (!writing_ && !replies_.empty()) {
    if (!is_stream()) {
      StartWrite();
    } else if (!std::exchange(flush_scheduled_, true)) {
      // Replies to the messages that have already arrived then share one system call.
      dispatcher_.loop_.WhenIdle([this] {
        flush_scheduled_ = false;
        if (!writing_ && !replies_.empty()) StartWrite();
        if (replies_.empty()) Advance();
      });
    }
  }

  if (writing_ || unanswered_ > 0 || flush_scheduled_ || !status_) return;
  if (!status_sent_ && !cancelled) {
    status_sent_ = writing_ = true;
    Record(status_->code());
    stream_.Finish(ToGrpc(*status_), &written_);
  } else if (ended_ && reading_ != Reading::kInProgress && reading_ != Reading::kAwaitingMemory) {
    Record(Clock::now() < deadline ? absl::StatusCode::kCancelled
                                   : absl::StatusCode::kDeadlineExceeded);
    if (cancelled && session) session->Abandon();
    dispatcher_.calls_.erase(entry_);
    delete this;
  }
}

void GrpcCall::Record(absl::StatusCode code) {
  if (std::exchange(recorded_, true) || route_ == nullptr) return;
  state_.metrics.CountCall(*route_->series, code);
  if (code == absl::StatusCode::kOk) return;
  if (route_->method->role == Role::kRun && !request_recorded)
    state_.metrics.Record({.code = code});
  if (LogsLevel(Level::kDebug)) {
    Log(Level::kDebug, "call failed",
        {{"method", context_.method()},
         {"status", absl::StatusCodeToString(code)},
         {"peer", context_.peer()}});
  }
}

}  // namespace poolserve::server
