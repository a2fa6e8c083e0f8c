// A server that a benchmark or a stress test starts on loopback, and measures from outside.

#ifndef POOLSERVE_TESTS_LOAD_SERVER_PROCESS_H_
#define POOLSERVE_TESTS_LOAD_SERVER_PROCESS_H_

#include <sys/types.h>

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "clients/cpp/client.h"

namespace poolserve::test {

// These programs cannot go on after a failure to set up.
inline void OrDie(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << "\n";
  std::exit(1);
}

template <typename T>
T OrDie(absl::StatusOr<T> result) {
  OrDie(result.status());
  return *std::move(result);
}

// Threads started later by the calling thread inherit it.
void PinToCpu(int cpu);

std::string FreeAddress();

class ServerProcess {
 public:
  // Runs `command`, followed by `address_flag` and a free address, and waits until that listens.
  explicit ServerProcess(std::vector<std::string> command, std::optional<int> cpu = std::nullopt,
                         const std::string& address_flag = "--listen");
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess() { Stop(); }

  // Sends SIGTERM. Gives the exit status, or -1 after any other end.
  int Stop();

  const std::string& address() const { return address_; }
  client::Client Connect() const { return OrDie(client::Client::Create(address_)); }

  double CpuSeconds() const;
  // A line of /proc/PID/status, such as "VmHWM".
  int64_t MemoryBytes(const std::string& name) const;

 private:
  std::string address_ = FreeAddress();
  pid_t pid_;
  std::optional<int> exit_status_;
};

// The sum of a metric's series, from the server that has this --metrics-listen.
double ScrapeMetric(const std::string& address, const std::string& name);

// A tensor of its own memory, whose element i is `value(i)`.
template <typename T, typename Function>
HeldTensor MakeTensor(DType dtype, const Shape& shape, Function value) {
  const auto values = std::make_shared<std::vector<T>>(ElementCount(shape));
  for (int64_t i = 0; i < std::ssize(*values); ++i) (*values)[i] = static_cast<T>(value(i));
  return {{{dtype, shape}, {std::as_bytes(std::span(*values))}}, values};
}

template <typename T>
std::vector<T> ValuesOf(const HeldTensor& tensor) {
  std::vector<T> values(TotalSize(tensor.view.ranges) / sizeof(T));
  Gather(tensor.view.ranges, values.data());
  return values;
}

// A request with one pipeline, and no inputs yet.
client::Request RequestFor(const std::string& steps);

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_LOAD_SERVER_PROCESS_H_
