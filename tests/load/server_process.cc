#include "tests/load/server_process.h"

#include <netinet/in.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "formats/errors.h"
#include "formats/file_descriptor.h"
#include "formats/json.h"

namespace poolserve::test {
namespace {

sockaddr_in Loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

FileDescriptor ConnectTo(const std::string& address) {
  FileDescriptor connection(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in peer = Loopback(std::stoi(address.substr(address.rfind(':') + 1)));
  const bool connected =
      connect(connection.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof(peer)) == 0;
  return FileDescriptor(connected ? connection.release() : -1);
}

}  // namespace

void PinToCpu(int cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  if (sched_setaffinity(0, sizeof(cpus), &cpus) != 0) OrDie(SystemError(absl::StrCat("CPU ", cpu)));
}

std::string FreeAddress() {
  const FileDescriptor probe(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = Loopback(0);
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
    OrDie(SystemError("a free port"));
  }
  return absl::StrCat("127.0.0.1:", ntohs(address.sin_port));
}

ServerProcess::ServerProcess(std::vector<std::string> command, std::optional<int> cpu,
                             const std::string& address_flag) {
  command.insert(command.end(), {address_flag, address_});
  std::vector<char*> arguments;
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  pid_ = fork();
  if (pid_ < 0) OrDie(SystemError("fork"));
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (cpu) PinToCpu(*cpu);
    setenv("POOLSERVE_OPENCL", "off", /*overwrite=*/0);  // A driver would slow the start.
    execv(arguments.front(), arguments.data());
    _exit(127);
  }
  while (!ConnectTo(address_).valid()) {
    if (waitpid(pid_, nullptr, WNOHANG) != 0)
      OrDie(absl::AbortedError(command.front() + " did not start"));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

int ServerProcess::Stop() {
  if (!exit_status_) {
    int status = 0;
    kill(pid_, SIGTERM);
    waitpid(pid_, &status, 0);
    exit_status_ = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }
  return *exit_status_;
}

double ServerProcess::CpuSeconds() const {
  clockid_t clock = 0;
  timespec time{};
  if (clock_getcpuclockid(pid_, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    OrDie(absl::AbortedError("the server has gone"));
  }
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

int64_t ServerProcess::MemoryBytes(const std::string& name) const {
  std::ifstream status(absl::StrCat("/proc/", pid_, "/status"));
  std::string word;
  while (status >> word && word != name + ":") {
  }
  int64_t kibibytes = 0;
  if (!(status >> kibibytes)) OrDie(absl::AbortedError("the server has gone"));
  return kibibytes * 1024;
}

double ScrapeMetric(const std::string& address, const std::string& name) {
  const FileDescriptor connection = ConnectTo(address);
  const std::string_view get = "GET /metrics HTTP/1.0\r\n\r\n";
  if (write(connection.get(), get.data(), get.size()) < 0) OrDie(SystemError(address));
  std::string page;
  std::array<char, 16384> block;
  for (ssize_t size = 0; (size = read(connection.get(), block.data(), block.size())) > 0;) {
    page.append(block.data(), size);
  }
  std::optional<double> sum;
  std::istringstream lines(page);
  for (std::string line; std::getline(lines, line);) {
    if (line.substr(0, line.find_first_of("{ ")) != name) continue;
    sum = sum.value_or(0) + std::stod(line.substr(line.rfind(' ')));
  }
  if (!sum) OrDie(absl::NotFoundError("there is no metric " + name));
  return *sum;
}

client::Request RequestFor(const std::string& steps) {
  return client::Request().AddPipeline(OrDie(ParseSteps(steps)));
}

}  // namespace poolserve::test
