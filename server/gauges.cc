#include "server/gauges.h"

#include <grpc/grpc.h>

#include <ctime>
#include <filesystem>

#include "server/machine.h"

namespace poolserve::server {
namespace {

void WatchProcess(Metrics& metrics) {
  metrics.Watch("process_cpu_seconds_total", "User and system CPU time.", {},
                [] { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; });
  metrics.Watch("process_resident_memory_bytes", "Resident memory, mapped files included.", {},
                [] { return MeasureMemory().resident_bytes; });
  metrics.Watch("process_start_time_seconds", "When the process started, in seconds since 1970.",
                {}, [start = std::time(nullptr)] { return start; });
  metrics.Watch("process_open_fds", "Open file descriptors.", {}, [] {
    std::error_code ignored;
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd", ignored), {});
  });
}

void WatchMemory(State& state) {
  Metrics& metrics = state.metrics;
  metrics.Watch("poolserve_anonymous_memory_bytes",
                "Resident memory that counts against --max-memory-bytes.", {},
                [] { return MeasureMemory().anonymous_bytes; });
  const auto use = [&](const char* name, std::function<double()> read) {
    metrics.Watch("poolserve_memory_bytes", "Memory held or reserved, by its use.", {{"use", name}},
                  std::move(read));
  };
  use("requests", [&] {
    return std::max<int64_t>(0, state.admission.memory().used() - state.residents.bytes());
  });
  use("resident_tensors", [&] { return state.residents.bytes(); });
  use("engine", [&] { return state.engine->stats().buffers.used_bytes; });
  use("idle_buffers", [&] { return state.engine->stats().buffers.idle_bytes; });
}

void WatchCaches(State& state) {
  const auto cache = [&](const char* name, auto read) {
    const Metrics::Labels labels = {{"cache", name}};
    state.metrics.Watch("poolserve_cache_entries", "Entries in a cache.", labels,
                        [read] { return read().entries; });
    state.metrics.Watch("poolserve_cache_hits_total", "Look-ups that a cache answered.", labels,
                        [read] { return read().hits; });
    state.metrics.Watch("poolserve_cache_misses_total", "Look-ups that it did not.", labels,
                        [read] { return read().misses; });
  };
  cache("program", [&] { return state.programs.stats(); });
  cache("plan", [&] { return state.engine->stats().plans; });
  cache("tuning", [&] { return state.engine->stats().tunings; });
}

void WatchDevice(State& state, size_t index) {
  const Backend& backend = *state.engine->backends()[index];
  const auto watch = [&](const char* name, const char* help, Metrics::Labels labels,
                         int64_t (*read)(const DeviceStats&)) {
    labels["device"] = backend.name();
    state.metrics.Watch(name, help, labels,
                        [&state, index, read] { return read(state.engine->device_stats(index)); });
  };
  watch("poolserve_device_info", "1 for each device that was found.",
        {{"description", backend.description()}}, [](const auto&) -> int64_t { return 1; });
  watch("poolserve_device_set_aside", "1 from a device's failure until it passes a probe.", {},
        [](const auto& device) -> int64_t { return device.set_aside; });
  watch("poolserve_device_failures_total", "Requests and probes that a device failed.", {},
        [](const auto& device) { return device.failures; });
  watch("poolserve_device_fallbacks_total", "Requests for auto that a device left to the CPU.", {},
        [](const auto& device) { return device.fallbacks; });
  watch("poolserve_device_compiles_total", "Programs compiled, and not loaded from the cache.", {},
        [](const auto& device) { return device.backend.compiles; });
  const auto memory = [&](const char* use, int64_t (*read)(const DeviceStats&)) {
    watch("poolserve_device_memory_bytes", "Memory on a device, by its use.", {{"use", use}}, read);
  };
  memory("buffers", [](const auto& device) { return device.backend.used_bytes; });
  memory("idle_buffers", [](const auto& device) { return device.backend.idle_bytes; });
  memory("resident_tensors", [](const auto& device) { return device.backend.resident_bytes; });
}

}  // namespace

void WatchState(State& state) {
  Metrics& metrics = state.metrics;
  const auto one = [] { return 1; };
  metrics.Watch("poolserve_build_info", "Always 1; the labels give the versions.",
                {{"version", POOLSERVE_VERSION}, {"grpc_core", grpc_version_string()}}, one);
  for (size_t i = 0; i < state.engine->backends().size(); ++i) WatchDevice(state, i);
  for (const auto& [flag, value] : state.limits) {
    metrics.Watch("poolserve_limit", "The value of each limit's flag.", {{"flag", flag}},
                  [constant = value] { return constant; });
  }
  metrics.Watch("poolserve_threads", "Threads that compute.", {},
                [&] { return state.options.engine.threads; });
  metrics.Watch("poolserve_ready", "1 until the server is told to stop.", {},
                [&] { return state.ready.load(); });
  metrics.Watch("poolserve_queue_depth", "Requests waiting or running in the engine.", {},
                [&] { return state.engine->stats().queued_requests; });
  metrics.Watch("poolserve_queue_bytes", "The size of those requests' results.", {},
                [&] { return state.engine->stats().queued_bytes; });
  metrics.Watch("poolserve_open_calls", "Calls in progress, apart from health checks.", {},
                [&] { return state.admission.streams().used(); });
  metrics.Watch("poolserve_resident_tensors", "Tensors stored under a handle.", {},
                [&] { return state.residents.count(); });
  metrics.Watch("poolserve_regions", "Registered regions of shared memory.", {},
                [&] { return state.regions.count(); });
  WatchMemory(state);
  WatchCaches(state);
  WatchProcess(metrics);
}

}  // namespace poolserve::server
