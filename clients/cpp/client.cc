#include "clients/cpp/client.h"

#include <grpcpp/support/sync_stream.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "clients/cpp/connection.h"
#include "formats/convert.h"
#include "formats/wire.h"
#include "grpc/health/v1/health.pb.h"
#include "kernels/core/status_macros.h"

namespace poolserve::client {
namespace {

// No server's --max-message-bytes is lower.
constexpr int64_t kAlwaysFits = 64 << 10;
constexpr int64_t kChunkBytes = 1 << 20;

// A blocking call of any kind: on the wire, all are streams of messages.
class RawCall {
 public:
  RawCall(const Connection& connection, const char* method, bool stream = false) {
    using grpc::internal::RpcMethod;
    connection.Prepare(context_, stream);
    // The headers then travel with the first message.
    context_.set_initial_metadata_corked(!stream);
    stream_.reset(
        grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>::Create(
            connection.channel.get(), RpcMethod(method, RpcMethod::BIDI_STREAMING), &context_));
  }

  grpc::ClientContext& context() { return context_; }
  auto& stream() { return *stream_; }

  // Ends a call that has one reply.
  absl::StatusOr<grpc::ByteBuffer> Finish() {
    grpc::ByteBuffer reply;
    const bool replied = stream_->Read(&reply);
    POOLSERVE_RETURN_IF_ERROR(FromGrpc(stream_->Finish()));
    if (!replied) return absl::InternalError("the server sent no reply");
    return reply;
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>> stream_;
};

absl::StatusOr<grpc::ByteBuffer> Unary(const Connection& connection, const char* method,
                                       const MessageWriter& request) {
  RawCall call(connection, method);
  call.stream().WriteLast(request.ToBuffer(), {});
  return call.Finish();
}

template <typename Reply>
absl::StatusOr<Reply> Parse(absl::StatusOr<grpc::ByteBuffer> buffer) {
  if (!buffer.ok()) return buffer.status();
  Reply reply;
  POOLSERVE_RETURN_IF_ERROR(
      ParseAround(ReceivedBytes(*buffer).ranges(), {}, std::numeric_limits<int>::max(), reply)
          .status());
  return reply;
}

absl::StatusOr<int64_t> MaxMessageBytes(const Client& client) {
  std::atomic<int64_t>& known = client.connection().max_message_bytes;
  if (known == 0) {
    POOLSERVE_ASSIGN_OR_RETURN(const v1::GetInfoResponse info, client.Info());
    const auto found = info.limits().find("max-message-bytes");
    known = found == info.limits().end() ? kAlwaysFits : std::max(found->second, kAlwaysFits);
  }
  return known.load();
}

// Sends `first`, and then the tensors' bytes in the field `data_field` of further messages.
absl::StatusOr<grpc::ByteBuffer> Upload(const Client& client, const char* method,
                                        const google::protobuf::MessageLite& first, int data_field,
                                        std::span<const HeldTensor> tensors,
                                        const UploadProgress& progress) {
  POOLSERVE_ASSIGN_OR_RETURN(const int64_t limit, MaxMessageBytes(client));
  const auto chunk_bytes = static_cast<size_t>(std::min(kChunkBytes, limit / 2));
  int64_t total = 0;
  for (const HeldTensor& tensor : tensors) total += TotalSize(tensor.view.ranges);

  Loan loan;
  RawCall call(client.connection(), method);
  // After a write has failed, the call's status says why.
  bool open = call.stream().Write(MessageWriter(first).ToBuffer());
  int64_t sent = 0;
  for (const HeldTensor& tensor : tensors) {
    for (ByteRange range : tensor.view.ranges) {
      while (open && !range.empty()) {
        const ByteRange chunk = range.first(std::min(range.size(), chunk_bytes));
        range = range.subspan(chunk.size());
        MessageWriter message;
        message.AddBytes(data_field, {&chunk, 1}, loan.OwnerOf(tensor));
        open = call.stream().Write(message.ToBuffer());
        sent += std::ssize(chunk);
        if (open && progress) progress(sent, total);
      }
    }
  }
  call.stream().WritesDone();
  return call.Finish();
}

absl::StatusOr<grpc::ByteBuffer> RunInChunks(const Client& client, const Request& request,
                                             const UploadProgress& progress) {
  v1::RunChunkedRequest first;
  *first.mutable_request() = request.message();
  for (v1::Tensor& input : *first.mutable_request()->mutable_inputs()) {
    if (input.has_data()) input.set_chunked(true);
  }
  return Upload(client, "/poolserve.v1.PoolService/RunChunked", first,
                v1::RunChunkedRequest::kDataFieldNumber, request.payloads(), progress);
}

class RunStream : public Stream {
 public:
  explicit RunStream(std::shared_ptr<Connection> connection)
      : connection_(std::move(connection)), call_(*connection_, kRunStream, true) {}

  ~RunStream() override {
    if (status_) return;
    call_.context().TryCancel();
    static_cast<void>(call_.stream().Finish());
  }

  bool Send(const Request& request) override {
    return !closed_ && call_.stream().Write(EncodeRequest(request, loan_).ToBuffer());
  }

  void Close() override {
    if (!std::exchange(closed_, true)) call_.stream().WritesDone();
  }

  absl::StatusOr<std::optional<Response>> Receive() override {
    grpc::ByteBuffer reply;
    if (!status_ && call_.stream().Read(&reply)) return DecodeResponse(reply);
    if (!status_) status_ = FromGrpc(call_.stream().Finish());
    POOLSERVE_RETURN_IF_ERROR(*status_);
    return std::optional<Response>();
  }

 private:
  std::shared_ptr<Connection> connection_;
  Loan loan_;
  RawCall call_;
  bool closed_ = false;                 // The sending thread's.
  std::optional<absl::Status> status_;  // The receiving thread's.
};

}  // namespace

absl::StatusOr<Client> Client::Create(const std::string& address, const Options& options) {
  POOLSERVE_ASSIGN_OR_RETURN(auto connection, Connection::Create(address, options));
  return Client(std::move(connection));
}

absl::StatusOr<Response> Client::Run(const Request& request, const UploadProgress& progress) const {
  Loan loan;
  const MessageWriter message = EncodeRequest(request, loan);
  int64_t limit = kAlwaysFits;
  if (message.size() > limit) {
    POOLSERVE_ASSIGN_OR_RETURN(limit, MaxMessageBytes(*this));
  }
  POOLSERVE_ASSIGN_OR_RETURN(grpc::ByteBuffer reply, message.size() <= limit
                                                         ? Unary(*connection_, kRun, message)
                                                         : RunInChunks(*this, request, progress));
  return DecodeResponse(reply);
}

std::unique_ptr<Stream> Client::OpenStream() const {
  return std::make_unique<RunStream>(connection_);
}

absl::StatusOr<v1::ExplainResponse> Client::Explain(const Request& request) const {
  return Parse<v1::ExplainResponse>(
      Unary(*connection_, "/poolserve.v1.PoolService/Explain", MessageWriter(request.message())));
}

absl::StatusOr<v1::GetInfoResponse> Client::Info() const {
  return Parse<v1::GetInfoResponse>(Unary(*connection_, "/poolserve.v1.PoolService/GetInfo", {}));
}

absl::Status Client::CheckHealth() const {
  using Reply = grpc::health::v1::HealthCheckResponse;
  POOLSERVE_ASSIGN_OR_RETURN(const Reply reply,
                             Parse<Reply>(Unary(*connection_, "/grpc.health.v1.Health/Check", {})));
  if (reply.status() == Reply::SERVING) return absl::OkStatus();
  return absl::UnavailableError("the server is up, but not ready for requests");
}

absl::StatusOr<Resident> Client::Put(const HeldTensor& tensor, Seconds lifetime,
                                     const UploadProgress& progress) const {
  v1::PutTensorRequest first;
  TypeToProto(tensor.view.type, *first.mutable_tensor());
  first.set_lifetime_seconds(lifetime.count());
  POOLSERVE_ASSIGN_OR_RETURN(const auto reply,
                             Parse<v1::PutTensorResponse>(Upload(
                                 *this, "/poolserve.v1.PoolService/PutTensor", first,
                                 v1::PutTensorRequest::kDataFieldNumber, {&tensor, 1}, progress)));
  return Resident{reply.handle()};
}

absl::Status Client::Delete(const Resident& tensor) const {
  v1::DeleteTensorRequest request;
  request.set_handle(tensor.handle);
  return Unary(*connection_, "/poolserve.v1.PoolService/DeleteTensor", MessageWriter(request))
      .status();
}

absl::Status Client::Register(const SharedMemory& memory) const {
  v1::RegisterRegionRequest request;
  request.set_name(memory.key());
  request.set_key(memory.key());
  request.set_byte_size(std::ssize(memory.bytes()));
  return Unary(*connection_, "/poolserve.v1.PoolService/RegisterRegion", MessageWriter(request))
      .status();
}

absl::Status Client::Unregister(const SharedMemory& memory) const {
  v1::UnregisterRegionRequest request;
  request.set_name(memory.key());
  return Unary(*connection_, "/poolserve.v1.PoolService/UnregisterRegion", MessageWriter(request))
      .status();
}

}  // namespace poolserve::client
