// Who may call: TLS, client certificates and the bearer token.

#ifndef POOLSERVE_SERVER_ACCESS_H_
#define POOLSERVE_SERVER_ACCESS_H_

#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/options.h"

namespace grpc {
class ServerCredentials;
}  // namespace grpc

namespace poolserve::server {

// Plain text without a certificate. With one, gRPC reads the files again every second.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(
    const AccessOptions& options);

// Thread-safe.
class TokenCheck {
 public:
  // With an empty path, no token is required.
  explicit TokenCheck(std::string path) : path_(std::move(path)) {}

  // Reads the file. After a failure the old token stands; before any success, none does.
  absl::Status Load();

  bool required() const { return !path_.empty(); }
  // Takes the value of an "authorization" header. Its time says nothing about the token.
  bool Accepts(std::string_view authorization) const;

 private:
  using Digest = std::array<unsigned char, 32>;

  const std::string path_;
  mutable std::mutex mutex_;
  Digest digest_{};
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_ACCESS_H_
