// What the client and the load generator share: the channel, and messages as raw bytes.

#ifndef POOLSERVE_CLIENTS_CPP_CONNECTION_H_
#define POOLSERVE_CLIENTS_CPP_CONNECTION_H_

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <atomic>
#include <future>
#include <memory>
#include <string>

#include "clients/cpp/client.h"
#include "formats/grpc_bytes.h"

namespace poolserve::client {

inline constexpr const char* kRun = "/poolserve.v1.PoolService/Run";
inline constexpr const char* kRunStream = "/poolserve.v1.PoolService/RunStream";

class Connection {
 public:
  static absl::StatusOr<std::shared_ptr<Connection>> Create(const std::string& address,
                                                            const Options& options);

  // Adds the token, and the timeout unless the call is a stream.
  void Prepare(grpc::ClientContext& context, bool stream = false) const;

  std::shared_ptr<grpc::Channel> channel;
  Options options;
  std::atomic<int64_t> max_message_bytes = 0;  // The server's, or 0 until it has been asked.
};

// Stands in as the owner of borrowed bytes. Its destructor waits until gRPC has let go of them, so
// declare it before the call and its buffers.
class Loan {
 public:
  Loan() = default;
  ~Loan();

  const std::shared_ptr<const void>& OwnerOf(const HeldTensor& tensor);

 private:
  std::shared_ptr<const void> token_;
  std::future<void> returned_;
};

MessageWriter EncodeRequest(const Request& request, Loan& loan);
// Empties `buffer`.
absl::StatusOr<Response> DecodeResponse(grpc::ByteBuffer& buffer);

absl::Status FromGrpc(const grpc::Status& status);

}  // namespace poolserve::client

#endif  // POOLSERVE_CLIENTS_CPP_CONNECTION_H_
