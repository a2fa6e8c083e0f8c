#include "server/options.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"

namespace poolserve::server {
namespace {

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kGiB = 1 << 30;
constexpr int64_t kHuge = int64_t{1} << 56;
constexpr int64_t kMany = 1'000'000;

template <typename T>
void SetIfAutomatic(T& value, T automatic) {
  if (value == kAutomatic) value = automatic;
}

}  // namespace

std::vector<LimitFlag> LimitFlags(ServerOptions& options) {
  ServerLimits& server = options.limits;
  Limits& engine = options.engine.limits;
  return {
      {"max-memory-bytes", &server.max_memory_bytes, 64 * kMiB, kHuge,
       "All the server's memory. Default: the cgroup's limit, or else half the machine's"},
      // Protocol Buffers cannot describe a message of 2 GiB.
      {"max-message-bytes", &server.max_message_bytes, 64 * kKiB, 2 * kGiB - kMiB,
       "One message. Default: 256 MiB, and at most a quarter of the memory"},
      {"max-output-bytes", &engine.max_output_bytes, 1, kHuge,
       "One request's results, those between steps included. The default is found likewise"},
      {"max-description-bytes", &server.max_description_bytes, kKiB, 16 * kMiB,
       "One message, apart from its tensors' data"},
      {"max-rank", &server.max_rank, 0, kMaxRank, "The axes of an input"},
      {"max-inputs", &engine.max_inputs, 1, 1024, "The inputs of a request"},
      {"max-pipelines", &engine.max_pipelines, 1, 1024, "The pipelines of a request"},
      {"max-steps", &engine.max_steps, 1, 1024, "The steps of a pipeline"},
      {"max-work", &engine.max_work, 1, kHuge, "Elements that a request would read and write"},
      {"max-queue-requests", &options.engine.max_queue_requests, 1, kMany,
       "Requests waiting or running. Default: 256 for each thread"},
      {"max-streams", &server.max_streams, 1, kMany,
       "Calls open at once. Default: as many windows as the memory allows, up to 4096"},
      {"stream-window-bytes", &server.stream_window_bytes, 64 * kKiB, kGiB,
       "What a call may send before it is admitted. Default: 256 KiB to 4 MiB, by the memory"},
      {"max-connections", &server.max_connections, 1, kMany, "Connections to each address"},
      {"max-resident-bytes", &server.max_resident_bytes, 0, kHuge,
       "All resident tensors. Default: what the memory allows"},
      {"max-regions", &server.max_regions, 0, kMany, "Registered regions of shared memory"},
  };
}

absl::Status FitToMachine(const Machine& machine, ServerOptions& options) {
  ServerLimits& limits = options.limits;
  EngineOptions& engine = options.engine;
  SetIfAutomatic(engine.threads, machine.cpus);
  SetIfAutomatic(options.io_threads, (machine.cpus + 1) / 2);
  SetIfAutomatic(engine.max_queue_requests, int64_t{256} * engine.threads);

  SetIfAutomatic(limits.max_memory_bytes,
                 machine.cgroup_memory_bytes.value_or(machine.physical_memory_bytes / 2));
  const int64_t memory = limits.max_memory_bytes;
  SetIfAutomatic(limits.max_message_bytes, std::min(256 * kMiB, memory / 4));
  SetIfAutomatic(engine.limits.max_output_bytes, std::min(256 * kMiB, memory / 4));

  // The last eighth is for what arrives between two looks of the memory guard.
  options.shed_above_bytes = memory - memory / 8;
  engine.max_queue_bytes = std::max(engine.limits.max_output_bytes, std::min(memory / 8, 2 * kGiB));
  engine.max_idle_buffer_bytes = std::min(memory / 16, 512 * kMiB);
  const int64_t program_and_caches = std::min(memory / 8, 32 * kMiB);
  const int64_t requests = options.shed_above_bytes - engine.max_queue_bytes -
                           engine.max_idle_buffer_bytes - program_and_caches;
  options.request_memory_bytes = requests;

  // A message that fits in its window comes without a pause, at half the cost to its sender.
  const int64_t windows = (requests - limits.max_message_bytes) / 2;
  const int64_t streams = limits.max_streams == kAutomatic ? 512 : limits.max_streams;
  const uint64_t window = std::clamp(windows / streams, 256 * kKiB, 4 * kMiB);
  SetIfAutomatic(limits.stream_window_bytes, static_cast<int64_t>(std::bit_floor(window)));
  SetIfAutomatic(limits.max_streams,
                 std::clamp<int64_t>(windows / limits.stream_window_bytes, 1, 4096));
  // However full the store is, the largest message can still come in.
  const int64_t spare = requests - limits.max_message_bytes - requests / 16;
  SetIfAutomatic(limits.max_resident_bytes, spare);

  const auto too_much = [&](const char* flags) {
    return absl::InvalidArgumentError(absl::StrCat("--max-memory-bytes is ", memory,
                                                   ", which is too little for ", flags,
                                                   "; raise it or lower them"));
  };
  if (spare < 0) return too_much("--max-message-bytes and --max-output-bytes");
  if (limits.max_resident_bytes > spare)
    return too_much("--max-resident-bytes and --max-message-bytes");
  if (limits.max_streams * limits.stream_window_bytes > requests - limits.max_message_bytes) {
    return too_much("--max-streams times --stream-window-bytes");
  }
  return absl::OkStatus();
}

}  // namespace poolserve::server
