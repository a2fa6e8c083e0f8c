#include "server/state.h"

#include <sys/resource.h>

#include <future>

namespace poolserve::server {
namespace {

std::map<std::string, int64_t> LimitsByFlag(ServerOptions options) {
  std::map<std::string, int64_t> limits;
  for (const LimitFlag& limit : LimitFlags(options)) limits[limit.name] = *limit.value;
  return limits;
}

std::vector<std::string> DeviceNames(const Engine& engine) {
  std::vector<std::string> names;
  for (const auto& backend : engine.backends()) names.push_back(backend->name());
  return names;
}

// Threads inherit the priority of the one that starts them. The engine's get a lower one, or a busy
// worker could keep a thread that receives off its core for milliseconds.
std::unique_ptr<Engine> StartEngine(const EngineOptions& options,
                                    std::vector<std::unique_ptr<Backend>> backends) {
  const auto start = [&] {
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 5);  // On Linux, this thread's.
    return std::make_unique<Engine>(options, std::move(backends));
  };
  return std::async(std::launch::async, start).get();
}

}  // namespace

State::State(const ServerOptions& options, Models models,
             std::vector<std::unique_ptr<Backend>> backends)
    : options(options),
      limits(LimitsByFlag(options)),
      models(std::move(models)),
      token(options.access.token_file),
      admission(options),
      residents(options.limits.max_resident_bytes),
      regions(options.limits.max_regions, options.shm_key_prefix),
      engine(StartEngine(options.engine, std::move(backends))),
      metrics(DeviceNames(*engine)) {}

}  // namespace poolserve::server
