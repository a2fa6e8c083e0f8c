#include "clients/cpp/load_generator.h"

#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <vector>

#include "absl/strings/numbers.h"
#include "clients/cpp/connection.h"
#include "kernels/core/status_macros.h"

namespace poolserve::client {
namespace {

using Clock = std::chrono::steady_clock;

// Carries requests, each of which has one of `concurrency` slots until it is answered.
class Transport {
 public:
  using Answered = std::function<void(int slot, absl::Status)>;

  Transport(const Connection& connection, Answered answered)
      : connection_(connection), stub_(connection.channel), answered_(std::move(answered)) {}
  virtual ~Transport() = default;

  virtual void Send(int slot) = 0;
  // Sends what Send has held back.
  virtual void Flush() {}

  // Handles the events that are ready, waiting up to `wait` for the first.
  void Poll(Seconds wait) {
    // gRPC rounds a wait up to milliseconds, which would make requests late. So the last stretch
    // spins.
    const auto millis = static_cast<int64_t>(wait.count() * 1e3) - 1;
    gpr_timespec deadline =
        millis > 0 ? gpr_time_from_millis(millis, GPR_TIMESPAN) : gpr_inf_past(GPR_CLOCK_MONOTONIC);
    void* tag = nullptr;
    bool ok = false;
    while (queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT) {
      if (!Handle(tag, ok)) break;
      deadline = gpr_inf_past(GPR_CLOCK_MONOTONIC);
    }
  }

 protected:
  // Returns whether to look for further events before sending more.
  virtual bool Handle(void* tag, bool ok) = 0;

  // For destructors: waits for the operations in progress, whose tags are about to go away.
  void DrainQueue() {
    queue_.Shutdown();
    void* tag = nullptr;
    bool ok = false;
    while (queue_.Next(&tag, &ok)) {
    }
  }

  const Connection& connection_;
  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  Answered answered_;
};

class UnaryTransport : public Transport {
 public:
  UnaryTransport(const Connection& connection, Answered answered, const MessageWriter& request,
                 int concurrency)
      : Transport(connection, std::move(answered)),
        request_(request.ToBuffer()),
        calls_(concurrency) {}

  ~UnaryTransport() override {
    for (std::optional<Call>& call : calls_) {
      if (call) call->context.TryCancel();
    }
    DrainQueue();
  }

  void Send(int slot) override {
    Call& call = calls_[slot].emplace();
    connection_.Prepare(call.context);
    call.reader = stub_.PrepareUnaryCall(&call.context, method_, request_, &queue_);
    call.reader->StartCall();
    call.reader->Finish(&call.reply, &call.status, &calls_[slot]);
  }

 private:
  struct Call {
    Call() {}  // NOLINT(modernize-use-equals-default): clang 14 cannot emplace it otherwise.

    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer reply;
    grpc::Status status;
  };

  bool Handle(void* tag, bool /*ok*/) override {
    auto* call = static_cast<std::optional<Call>*>(tag);
    answered_(static_cast<int>(call - calls_.data()), FromGrpc((*call)->status));
    call->reset();
    return false;
  }

  const std::string method_ = kRun;
  const grpc::ByteBuffer request_;
  std::vector<std::optional<Call>> calls_;
};

class StreamTransport : public Transport {
 public:
  StreamTransport(const Connection& connection, Answered answered, const MessageWriter& request,
                  int concurrency)
      : Transport(connection, std::move(answered)), waiting_(concurrency) {
    for (int slot = 0; slot < concurrency; ++slot) {
      v1::RunRequest id;
      id.set_id(std::to_string(slot));
      MessageWriter message = request;
      message.Add(id);
      requests_.push_back(message.ToBuffer());
    }
    connection_.Prepare(context_, true);
    stream_ = stub_.PrepareCall(&context_, kRunStream, &queue_);
    stream_->StartCall(&writing_);
  }

  ~StreamTransport() override {
    context_.TryCancel();
    DrainQueue();
  }

  void Send(int slot) override {
    waiting_[slot] = true;
    unsent_.push_back(slot);
  }

  void Flush() override {
    if (ended_) return FailAll();
    if (writing_ || unsent_.empty()) return;
    writing_ = true;
    grpc::WriteOptions options;
    if (unsent_.size() > 1) options.set_buffer_hint();
    stream_->Write(requests_[unsent_.front()], options, &writing_);
    unsent_.pop_front();
  }

 private:
  bool Handle(void* tag, bool ok) override {
    if (tag == &status_) {
      ended_ = true;
      FailAll();
    } else if (tag == &writing_) {
      writing_ = !ok;
      if (!std::exchange(started_, true)) stream_->Read(&reply_, &reply_);
      Flush();
    } else if (ok) {
      const absl::StatusOr<Response> response = DecodeResponse(reply_);
      stream_->Read(&reply_, &reply_);
      if (!response.ok() || !Match(response->message)) context_.TryCancel();
    } else {
      stream_->Finish(&status_, &status_);
    }
    return true;
  }

  bool Match(const v1::RunResponse& reply) {
    uint32_t slot = 0;
    if (!absl::SimpleAtoi(reply.id(), &slot) || slot >= waiting_.size() || !waiting_[slot]) {
      return false;
    }
    waiting_[slot] = false;
    answered_(static_cast<int>(slot),
              {static_cast<absl::StatusCode>(reply.error().code()), reply.error().message()});
    return true;
  }

  void FailAll() {
    unsent_.clear();
    for (int slot = 0; slot < std::ssize(waiting_); ++slot) {
      if (!waiting_[slot]) continue;
      waiting_[slot] = false;
      answered_(slot, status_.ok() ? absl::AbortedError("the stream ended") : FromGrpc(status_));
    }
  }

  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  std::vector<grpc::ByteBuffer> requests_;  // By slot, which is also the id.
  std::vector<bool> waiting_;
  std::deque<int> unsent_;
  grpc::ByteBuffer reply_;
  grpc::Status status_;
  bool writing_ = true;
  bool started_ = false;
  bool ended_ = false;
};

// Decides when requests are due, and keeps their latencies. Times count from the end of the
// warm-up.
class Generator {
 public:
  Generator(const Connection& connection, const Request& request, const LoadOptions& options)
      : options_(options), due_(options.concurrency) {
    for (int slot = options.concurrency; slot-- > 0;) free_slots_.push_back(slot);
    const MessageWriter message = EncodeRequest(request, loan_);
    const auto answered = [this](int slot, const absl::Status& status) { Record(slot, status); };
    if (options.stream) {
      transport_ =
          std::make_unique<StreamTransport>(connection, answered, message, options.concurrency);
    } else {
      transport_ =
          std::make_unique<UnaryTransport>(connection, answered, message, options.concurrency);
    }
  }

  LoadReport Run() {
    constexpr Seconds kProgressInterval{0.1};
    Seconds next_progress{};
    for (Seconds now = Now(); now < options_.duration; now = Now()) {
      if (now >= next_progress) {
        Report(measuring_ ? now / options_.duration : 0);
        measuring_ = true;
        next_progress = now + kProgressInterval;
      }
      const Seconds next_due = SendDue(now);
      transport_->Poll(std::min({next_due, next_progress, options_.duration}) - now);
    }
    report_.elapsed = Now();
    Report(1);
    report_.requests_per_second = static_cast<double>(report_.completed) / report_.elapsed.count();
    std::ranges::sort(latencies_);
    report_.p50 = Percentile(0.5);
    report_.p90 = Percentile(0.9);
    report_.p99 = Percentile(0.99);
    report_.max = Percentile(1);
    return report_;
  }

 private:
  Seconds Now() const { return Clock::now() - start_ - options_.warm_up; }

  // Returns when the next request can go, if no reply comes first.
  Seconds SendDue(Seconds now) {
    Seconds next = Seconds::max();
    while (!free_slots_.empty()) {
      const Seconds due =
          options_.rate > 0 ? Seconds(static_cast<double>(sent_) / options_.rate) - options_.warm_up
                            : now;
      if (due > now) {
        next = due;
        break;
      }
      const int slot = free_slots_.back();
      free_slots_.pop_back();
      due_[slot] = due;
      ++sent_;
      transport_->Send(slot);
    }
    transport_->Flush();
    return next;
  }

  void Record(int slot, const absl::Status& status) {
    free_slots_.push_back(slot);
    if (!measuring_) return;
    if (status.ok()) {
      ++report_.completed;
      latencies_.push_back(static_cast<float>((Now() - due_[slot]).count()));
    } else {
      ++report_.failed;
      report_.first_failure.Update(status);
    }
  }

  void Report(double fraction) const {
    if (options_.progress) options_.progress(fraction, report_.completed);
  }

  Seconds Percentile(double fraction) const {
    if (latencies_.empty()) return {};
    const double rank = std::ceil(fraction * static_cast<double>(latencies_.size()));
    return Seconds(latencies_[static_cast<size_t>(rank) - 1]);
  }

  const LoadOptions& options_;
  const Clock::time_point start_ = Clock::now();
  std::vector<int> free_slots_;
  std::vector<Seconds> due_;  // By slot.
  std::vector<float> latencies_;
  int64_t sent_ = 0;
  bool measuring_ = false;
  LoadReport report_;
  Loan loan_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace

absl::StatusOr<LoadReport> GenerateLoad(const Client& client, const Request& request,
                                        const LoadOptions& options) {
  if (options.concurrency < 1 || options.concurrency > 100'000) {
    return absl::InvalidArgumentError("the concurrency must be from 1 to 100000");
  }
  const auto in_range = [](double value) { return std::isfinite(value) && value >= 0; };
  if (!in_range(options.rate) || !in_range(options.warm_up.count()) ||
      !in_range(options.duration.count()) || options.duration == Seconds::zero()) {
    return absl::InvalidArgumentError(
        "the duration must be above 0, and the rate and the warm-up at least 0");
  }
  POOLSERVE_RETURN_IF_ERROR(client.Run(request).status());
  return Generator(client.connection(), request, options).Run();
}

}  // namespace poolserve::client
