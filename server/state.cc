#include "server/state.h"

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
      engine(std::make_unique<Engine>(options.engine, std::move(backends))),
      metrics(DeviceNames(*engine)) {}

}  // namespace poolserve::server
