#include "server/access.h"

#include <grpcpp/security/server_credentials.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#include "absl/strings/match.h"
#include "formats/json.h"
#include "formats/token.h"
#include "kernels/core/status_macros.h"

namespace poolserve::server {
namespace {

// Digests are all of one length, so comparing them hides the token's length too.
std::array<unsigned char, SHA256_DIGEST_LENGTH> Sha256(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest;
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return digest;
}

// Given bad files, gRPC would start all the same and then fail each handshake.
absl::Status CheckPemFiles(const AccessOptions& options) {
  for (const std::string& path : {options.tls_cert, options.tls_key, options.tls_client_ca}) {
    if (!path.empty()) POOLSERVE_RETURN_IF_ERROR(ReadFile(path).status());
  }
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_server_method()),
                                                                  SSL_CTX_free);
  // OpenSSL would otherwise ask the terminal for a passphrase.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  if (SSL_CTX_use_certificate_chain_file(context.get(), options.tls_cert.c_str()) != 1) {
    return absl::InvalidArgumentError(options.tls_cert + ": it holds no usable PEM certificate");
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), options.tls_key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return absl::InvalidArgumentError(options.tls_key + ": it is not the unencrypted PEM key of " +
                                      options.tls_cert);
  }
  if (!options.tls_client_ca.empty() &&
      SSL_CTX_load_verify_locations(context.get(), options.tls_client_ca.c_str(), nullptr) != 1) {
    return absl::InvalidArgumentError(options.tls_client_ca + ": it holds no PEM certificate");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(
    const AccessOptions& options) {
  if (options.tls_cert.empty()) return grpc::InsecureServerCredentials();
  POOLSERVE_RETURN_IF_ERROR(CheckPemFiles(options));
  using Watcher = grpc::experimental::FileWatcherCertificateProvider;
  constexpr unsigned kReloadSeconds = 1;
  // Current gRPC deprecates these calls for others that 1.51 lacks.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  grpc::experimental::TlsServerCredentialsOptions tls(std::make_shared<Watcher>(
      options.tls_key, options.tls_cert, options.tls_client_ca, kReloadSeconds));
  tls.watch_identity_key_cert_pairs();
  if (!options.tls_client_ca.empty()) {
    tls.watch_root_certs();
    tls.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
#pragma GCC diagnostic pop
  return grpc::experimental::TlsServerCredentials(tls);
}

absl::Status TokenCheck::Load() {
  if (!required()) return absl::OkStatus();
  POOLSERVE_ASSIGN_OR_RETURN(const std::string token, ReadToken(path_));
  const std::lock_guard lock(mutex_);
  digest_ = Sha256(token);
  return absl::OkStatus();
}

bool TokenCheck::Accepts(std::string_view authorization) const {
  const std::string scheme = "bearer ";
  if (!absl::EqualsIgnoreCase(std::string(authorization.substr(0, scheme.size())), scheme))
    return false;
  const Digest offered = Sha256(authorization.substr(scheme.size()));
  const std::lock_guard lock(mutex_);
  return CRYPTO_memcmp(offered.data(), digest_.data(), digest_.size()) == 0;
}

}  // namespace poolserve::server
