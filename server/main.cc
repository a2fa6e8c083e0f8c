#include <grpcpp/version_info.h>
#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <string>

#include "absl/synchronization/mutex.h"
#include "kernels/core/status_macros.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/opencl/opencl_backend.h"
#include "server/flags.h"
#include "server/log.h"
#include "server/server.h"

namespace poolserve::server {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread exists yet.
void TuneProcess() {
  // gRPC allocates each message afresh. By default glibc gives that memory back at once, and the
  // page faults of the next message then cost more than pooling it does. The memory guard trims
  // the heap when that is needed.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_TOP_PAD, 64 << 20);

  // Debian builds Abseil with this check on, and gRPC takes its locks many times for each call.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  // These names come and go, so they are given only to the releases that they were measured on.
  // The first two wake us once for each frame of a large message, and not for each packet. The rest
  // have our own threads poll the sockets, as in 1.51, which spares each event a change of thread.
  std::string experiments = "tcp_frame_size_tuning,tcp_rcv_lowat";
  constexpr int kGrpcRelease = 100 * GRPC_CPP_VERSION_MAJOR + GRPC_CPP_VERSION_MINOR;
  if (kGrpcRelease == 183) {
    experiments +=
        ",-event_engine_listener,-event_engine_client,-event_engine_for_all_other_endpoints";
  }
  if (kGrpcRelease == 151 || kGrpcRelease == 183) {
    setenv("GRPC_EXPERIMENTS", experiments.c_str(), /*overwrite=*/0);
  }

  // Connections and regions each hold a descriptor, and have limits of their own.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  std::signal(SIGPIPE, SIG_IGN);
}
// NOLINTEND(concurrency-mt-unsafe)

void LogEngineLine(const LogLine& line) {
  Log(line.is_warning ? Level::kWarning : Level::kInfo, line.event,
      {{"subject", line.subject}, {"detail", line.detail}});
}

absl::StatusOr<std::vector<std::unique_ptr<Backend>>> MakeBackends(const ServerOptions& options) {
  std::vector<std::unique_ptr<Backend>> backends;
  if (options.opencl) backends = MakeOpenClBackends({options.engine.cache_root, LogEngineLine});
  POOLSERVE_ASSIGN_OR_RETURN(std::unique_ptr<Backend> cpu, MakeCpuBackend(options.simd_target));
  backends.insert(backends.begin(), std::move(cpu));

  const std::string& forced = options.engine.policy.algorithm;
  const auto has_it = [&](const auto& backend) {
    return std::ranges::count(backend->algorithms(), forced, &Algorithm::name) > 0;
  };
  if (forced.empty() || std::ranges::any_of(backends, has_it)) return backends;
  return absl::InvalidArgumentError("--algorithm is " + Quoted(forced) + ", which no device has");
}

absl::Status Run(ServerOptions& options) {
  // Threads inherit the mask, so it comes before anything that could start one.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  TuneProcess();

  POOLSERVE_RETURN_IF_ERROR(FitToMachine(InspectMachine(), options));
  options.engine.log = LogEngineLine;
  POOLSERVE_ASSIGN_OR_RETURN(auto backends, MakeBackends(options));
  return Serve(options, std::move(backends), stop_signals);
}

}  // namespace
}  // namespace poolserve::server

int main(int argc, char** argv) {
  namespace server = poolserve::server;
  server::ServerOptions options;
  if (const std::optional<int> exit_status = server::ParseFlags(argc, argv, options))
    return *exit_status;
  server::StartLog(options.log_level);
  const absl::Status status = server::Run(options);
  if (status.ok()) return 0;
  server::Log(server::Level::kError, "cannot start", {{"cause", std::string(status.message())}});
  return 1;
}
