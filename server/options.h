// Everything that the server's flags set.

#ifndef POOLSERVE_SERVER_OPTIONS_H_
#define POOLSERVE_SERVER_OPTIONS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/engine.h"
#include "server/machine.h"

namespace poolserve::server {

// A value that FitToMachine works out, unless a flag gives it.
inline constexpr int kAutomatic = -1;

// Those that the engine does not check itself.
struct ServerLimits {
  int64_t max_memory_bytes = kAutomatic;
  int64_t max_message_bytes = kAutomatic;
  int64_t max_description_bytes = 256 << 10;
  int64_t max_rank = kMaxRank;
  int64_t max_resident_bytes = kAutomatic;
  int64_t max_regions = 256;
  int64_t max_streams = kAutomatic;
  int64_t max_connections = 1024;
  int64_t stream_window_bytes = kAutomatic;
};

struct AccessOptions {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
};

struct ServerOptions {
  std::vector<std::string> listen = {"127.0.0.1:8001"};
  std::vector<std::string> shm_listen;
  std::string health_listen;
  std::string metrics_listen = "127.0.0.1:8002";
  std::string shm_key_prefix;
  std::string models;
  std::string simd_target;
  bool opencl = true;
  std::string log_level = "info";
  AccessOptions access;

  double drain_delay_seconds = 0;
  double drain_timeout_seconds = 20;
  double max_connection_age_seconds = 0;

  int io_threads = kAutomatic;
  ServerLimits limits;
  EngineOptions engine = {.threads = kAutomatic,
                          .limits = {.max_output_bytes = kAutomatic},
                          .max_queue_requests = kAutomatic};

  // FitToMachine's shares of max_memory_bytes, beside the engine's.
  int64_t request_memory_bytes = 0;  // Messages, stream windows, resident tensors, unsent replies.
  int64_t shed_above_bytes = 0;      // Of the process's measured memory.
};

// A limit as the flags and the server's info both list it.
struct LimitFlag {
  const char* name;
  int64_t* value;
  int64_t least;
  int64_t most;
  const char* help;
};

std::vector<LimitFlag> LimitFlags(ServerOptions& options);

// Fills in the automatic values and shares out the memory. Fails if the limits do not fit in it.
absl::Status FitToMachine(const Machine& machine, ServerOptions& options);

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_OPTIONS_H_
