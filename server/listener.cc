#include "server/listener.h"

#include <linux/sockios.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/numbers.h"
#include "formats/errors.h"
#include "kernels/core/status_macros.h"

namespace poolserve::server {
namespace {

void SetOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof(value));
}

ino_t InodeOf(int fd) {
  struct stat info {};
  return fstat(fd, &info) == 0 ? info.st_ino : 0;
}

// The port is at the same place in IPv4 and IPv6 addresses.
in_port_t& PortOf(sockaddr* address) { return reinterpret_cast<sockaddr_in*>(address)->sin_port; }

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(const std::string& address) {
  auto listener = std::make_unique<Listener>();
  listener->address_ = address;
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (address.starts_with("unix:")) {
    POOLSERVE_RETURN_IF_ERROR(
        listener->BindUnix(address.substr(address.starts_with("unix://") ? 7 : 5)));
  } else if (colon != std::string::npos && absl::SimpleAtoi(address.substr(colon + 1), &port) &&
             port <= UINT16_MAX && address.find('/') == std::string::npos) {
    POOLSERVE_RETURN_IF_ERROR(listener->BindTcp(address.substr(0, colon), std::to_string(port)));
  } else {
    return absl::InvalidArgumentError(
        absl::StrCat("the address ", Quoted(address), " is neither HOST:PORT nor unix:PATH"));
  }
  return listener;
}

absl::Status Listener::BindUnix(const std::string& path) {
  const std::string subject = "cannot listen on " + address_;
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(address.sun_path)) {
    return SystemError(subject, path.empty() ? ENOENT : ENAMETOOLONG);
  }
  path.copy(address.sun_path, path.size());
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);

  // A server that was killed leaves its socket behind.
  const FileDescriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  std::error_code ignored;
  if (std::filesystem::is_socket(path, ignored) &&
      connect(probe.get(), generic, sizeof(address)) != 0 && errno == ECONNREFUSED) {
    unlink(path.c_str());
  }
  FileDescriptor server(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (bind(server.get(), generic, sizeof(address)) != 0 || listen(server.get(), SOMAXCONN) != 0) {
    return SystemError(subject);
  }
  unix_path_ = path;
  sockets_.push_back(std::move(server));
  return absl::OkStatus();
}

absl::Status Listener::BindTcp(const std::string& host, const std::string& port) {
  const std::string subject = "cannot listen on " + address_;
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string name = bracketed ? host.substr(1, host.size() - 2) : host;
  const bool everywhere = name.empty() || name == "::";
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(everywhere ? nullptr : name.c_str(), port.c_str(), &hints, &found)) {
    return absl::InvalidArgumentError(absl::StrCat(subject, ": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> addresses(found, freeaddrinfo);

  in_port_t chosen = PortOf(found->ai_addr);
  std::set<std::string> seen;
  for (addrinfo* address = found; address != nullptr; address = address->ai_next) {
    PortOf(address->ai_addr) = 0;
    if (!seen.emplace(reinterpret_cast<char*>(address->ai_addr), address->ai_addrlen).second)
      continue;
    PortOf(address->ai_addr) = chosen;
    FileDescriptor server(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (!server.valid()) continue;  // A name may have an IPv6 address on a machine without IPv6.
    SetOption(server.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    SetOption(server.get(), IPPROTO_TCP, TCP_NODELAY, 1);  // Connections inherit it.
    if (address->ai_family == AF_INET6) SetOption(server.get(), IPPROTO_IPV6, IPV6_V6ONLY, 1);
    if (bind(server.get(), address->ai_addr, address->ai_addrlen) != 0 ||
        listen(server.get(), SOMAXCONN) != 0 ||
        getsockname(server.get(), address->ai_addr, &address->ai_addrlen) != 0) {
      if (errno == EADDRNOTAVAIL) continue;
      return SystemError(subject);
    }
    chosen = PortOf(address->ai_addr);
    sockets_.push_back(std::move(server));
  }
  if (sockets_.empty()) return SystemError(subject, EADDRNOTAVAIL);
  address_ = absl::StrCat(host, ":", ntohs(chosen));
  return absl::OkStatus();
}

void Listener::Start(int64_t max_connections, const Handler& handler) {
  for (const FileDescriptor& socket : sockets_) {
    threads_.emplace_back([=, this, fd = socket.get()](const std::stop_token& stop) {
      while (!stop.stop_requested()) Accept(fd, max_connections, handler);
    });
  }
}

void Listener::Accept(int socket, int64_t max_connections, const Handler& handler) {
  FileDescriptor connection(accept4(socket, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!connection.valid()) {
    // Such as when descriptors have run out.
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return;
  }
  const std::lock_guard lock(mutex_);
  if (std::ssize(connections_) >= max_connections) ForgetClosedConnections();
  if (std::ssize(connections_) >= max_connections) return;
  connections_[connection.get()] = InodeOf(connection.get());
  handler(socket, connection.release());
}

void Listener::Stop() {
  for (std::jthread& thread : threads_) thread.request_stop();
  for (const FileDescriptor& socket : sockets_) shutdown(socket.get(), SHUT_RDWR);  // Ends accept4.
  threads_.clear();
  sockets_.clear();
  if (!unix_path_.empty()) unlink(std::exchange(unix_path_, "").c_str());
}

int64_t Listener::CountConnections() {
  const std::lock_guard lock(mutex_);
  ForgetClosedConnections();
  return std::ssize(connections_);
}

bool Listener::HasUnsentBytes() {
  const std::lock_guard lock(mutex_);
  ForgetClosedConnections();
  return std::ranges::any_of(connections_, [](const auto& connection) {
    int bytes = 0;
    return ioctl(connection.first, SIOCOUTQ, &bytes) == 0 && bytes > 0;
  });
}

void Listener::ForgetClosedConnections() {
  std::erase_if(connections_,
                [](const auto& entry) { return InodeOf(entry.first) != entry.second; });
}

}  // namespace poolserve::server
