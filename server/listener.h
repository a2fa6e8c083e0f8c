// Accepts connections on one address, for gRPC to serve. gRPC's own listeners would share a port
// that is taken, replace a live Unix socket and, in 1.51, take any number of connections.

#ifndef POOLSERVE_SERVER_LISTENER_H_
#define POOLSERVE_SERVER_LISTENER_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/file_descriptor.h"

namespace poolserve::server {

// Thread-safe.
class Listener {
 public:
  // Takes ownership of `connection`.
  using Handler = std::function<void(int listener, int connection)>;

  // `address` is "unix:PATH" or "HOST:PORT". Port 0 picks a free one.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const std::string& address);
  ~Listener() { Stop(); }

  // Connections past the limit are closed at once.
  void Start(int64_t max_connections, const Handler& handler);
  // Connections that are open stay so.
  void Stop();

  // With the port that it was given.
  const std::string& address() const { return address_; }
  int64_t CountConnections();
  // Whether any connection holds bytes that have not reached the client.
  bool HasUnsentBytes();

 private:
  absl::Status BindUnix(const std::string& path);
  absl::Status BindTcp(const std::string& host, const std::string& port);
  void Accept(int socket, int64_t max_connections, const Handler& handler);
  void ForgetClosedConnections();

  std::string address_;
  std::string unix_path_;
  std::vector<FileDescriptor> sockets_;
  std::vector<std::jthread> threads_;

  std::mutex mutex_;
  // gRPC does not say when it closes one, but the descriptor then stops naming the same inode.
  std::map<int, ino_t> connections_;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_LISTENER_H_
