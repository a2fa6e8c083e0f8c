// Validates, plans, queues, batches and runs requests. It knows nothing of gRPC.

#ifndef POOLSERVE_ENGINE_ENGINE_H_
#define POOLSERVE_ENGINE_ENGINE_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "engine/request.h"
#include "kernels/core/backend.h"
#include "kernels/core/log_sink.h"

namespace poolserve {

// A request past one of these gets RESOURCE_EXHAUSTED, with a message that names the server's flag
// for it: the field's name with dashes, as in --max-output-bytes.
struct Limits {
  int64_t max_inputs = 16;
  int64_t max_pipelines = 32;
  int64_t max_steps = 16;                         // In one pipeline.
  int64_t max_output_bytes = int64_t{256} << 20;  // All results, those between steps included.
  int64_t max_work = int64_t{1} << 37;            // Estimated elements read and written.
};

// What "auto" expects a request to take on a device, in seconds.
struct DeviceCosts {
  double per_request = 0;
  double per_element = 0;  // Of Kernel::cost.
  double per_byte_moved = 0;
};

struct EngineOptions {
  int threads = 1;
  Limits limits;

  // Requests that are waiting or running on a device. Past either bound the engine answers
  // UNAVAILABLE, but it always takes a request when it holds no other. Bytes are those of the
  // results, and of inputs that the caller has counted in Engine::Submit.
  int64_t max_queue_requests = 4096;
  int64_t max_queue_bytes = int64_t{2} << 30;

  int max_batch_size = 64;
  int64_t max_cached_plans = 1024;
  int64_t max_idle_buffer_bytes = int64_t{512} << 20;

  Policy policy;
  std::string
      cache_root;  // The results of profiles are kept in a folder there, unless it is empty.
  // By a backend's name, in place of measurements. "auto" may use any backend that is listed here.
  std::map<std::string, DeviceCosts> device_costs;
  // From a device's failure to its first probe. Each probe that fails doubles the wait.
  Clock::duration probe_delay = std::chrono::seconds(2);
  LogSink log = DiscardLogLine;
  std::function<Clock::time_point()> now = Clock::now;
};

struct EngineStats {
  struct Cache {
    int64_t entries = 0;
    int64_t hits = 0;
    int64_t misses = 0;
  };

  int64_t queued_requests = 0;  // Waiting or running.
  int64_t queued_bytes = 0;
  Cache plans;
  Cache tunings;
  BufferPool::Stats buffers;
};

struct DeviceStats {
  bool set_aside = false;
  int64_t failures = 0;   // Requests that it failed, probes included.
  int64_t fallbacks = 0;  // Requests for "auto" that it left to the first backend.
  BackendStats backend;
};

// Thread-safe.
class Engine {
 public:
  using Callback = absl::AnyInvocable<void(absl::StatusOr<Response>)>;

  // The first backend is the one that "auto" falls back to.
  Engine(const EngineOptions& options, std::vector<std::unique_ptr<Backend>> backends);
  // Finishes the requests that it has accepted.
  ~Engine();

  // Calls `done` exactly once, on a worker or before returning: a refusal needs no queue, and a
  // tiny request costs less to run than to hand over. `done` must not block. `held_bytes` is the
  // memory that the caller can free once the request is answered.
  void Submit(Request request, Callback done, int64_t held_bytes = 0);

  // Blocks, and works in the place of one of the engine's threads meanwhile.
  absl::StatusOr<Response> Run(const Request& request);

  // The inputs need no bytes, and a length may be kUnknownLength.
  absl::StatusOr<Explanation> Explain(const Request& request);

  const EngineOptions& options() const;
  std::span<const std::unique_ptr<Backend>> backends() const;
  EngineStats stats() const;
  DeviceStats device_stats(size_t backend) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_ENGINE_H_
