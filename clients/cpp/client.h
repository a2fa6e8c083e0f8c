// The C++ client. Failures carry the server's status code and message.

#ifndef POOLSERVE_CLIENTS_CPP_CLIENT_H_
#define POOLSERVE_CLIENTS_CPP_CLIENT_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "clients/cpp/request.h"
#include "clients/cpp/shared_memory.h"

namespace poolserve::client {

using Seconds = std::chrono::duration<double>;

struct Options {
  // Naming any of the PEM files below also turns TLS on.
  bool tls = false;
  std::string ca_file;    // Default: the system's roots.
  std::string cert_file;  // With key_file, for mutual TLS.
  std::string key_file;
  std::string token;  // Sent as "authorization: Bearer TOKEN".

  std::optional<Seconds> timeout;  // For each call but a stream.
};

// Told how many bytes of an upload have been sent.
using UploadProgress = std::function<void(int64_t sent, int64_t total)>;

// Many requests on one call. One thread may send while another receives.
class Stream {
 public:
  // Cancels the requests that are still unanswered.
  virtual ~Stream() = default;

  // Blocks while the server is not reading, which it stops doing when replies go unreceived.
  // Returns false once the stream has ended; Receive then says why. Bytes that `request` borrows
  // must stay valid until its reply has come or the stream is destroyed.
  virtual bool Send(const Request& request) = 0;
  // Says that no more requests will come.
  virtual void Close() = 0;

  // The next reply, in any order; nothing after the last. One whose request failed has
  // `message.error()` and no outputs. An error status is that of the stream itself.
  virtual absl::StatusOr<std::optional<Response>> Receive() = 0;
};

class Connection;

// Thread-safe. When a call returns, it has let go of all bytes that it borrowed.
class Client {
 public:
  // `address` is "HOST:PORT" or "unix:PATH". The connection is made by the first call. With
  // "dns:///HOST:PORT", or a list such as "ipv4:IP:PORT,IP:PORT", calls take turns among the
  // servers.
  static absl::StatusOr<Client> Create(const std::string& address, const Options& options = {});

  // A request past the server's message limit goes in chunks, and only then reports progress.
  absl::StatusOr<Response> Run(const Request& request, const UploadProgress& progress = {}) const;
  std::unique_ptr<Stream> OpenStream() const;
  // Sends no tensor data.
  absl::StatusOr<v1::ExplainResponse> Explain(const Request& request) const;
  absl::StatusOr<v1::GetInfoResponse> Info() const;
  // OK when the server is ready for requests.
  absl::Status CheckHealth() const;

  // A lifetime of 0 keeps the tensor until it is deleted.
  absl::StatusOr<Resident> Put(const HeldTensor& tensor, Seconds lifetime = {},
                               const UploadProgress& progress = {}) const;
  absl::Status Delete(const Resident& tensor) const;

  // The address must be one of the server's --shm-listen.
  absl::Status Register(const SharedMemory& memory) const;
  absl::Status Unregister(const SharedMemory& memory) const;

  // For the load generator.
  Connection& connection() const { return *connection_; }

 private:
  explicit Client(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  std::shared_ptr<Connection> connection_;
};

}  // namespace poolserve::client

#endif  // POOLSERVE_CLIENTS_CPP_CLIENT_H_
