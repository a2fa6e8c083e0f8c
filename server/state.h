// What all the services share.

#ifndef POOLSERVE_SERVER_STATE_H_
#define POOLSERVE_SERVER_STATE_H_

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "formats/model.h"
#include "server/access.h"
#include "server/admission.h"
#include "server/metrics.h"
#include "server/options.h"
#include "server/program_cache.h"
#include "server/region_store.h"
#include "server/resident_store.h"

namespace poolserve::server {

// Each part is constant or thread-safe.
struct State {
  // `options` have been through FitToMachine.
  State(const ServerOptions& options, Models models,
        std::vector<std::unique_ptr<Backend>> backends);

  const ServerOptions options;
  const std::map<std::string, int64_t> limits;  // By flag.
  const Models models;
  std::atomic<bool> ready = true;
  std::atomic<bool> draining = false;  // New calls are refused.

  TokenCheck token;
  Admission admission;
  ResidentStore residents;
  RegionStore regions;
  ProgramCache programs;
  std::unique_ptr<Engine> engine;
  Metrics metrics;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_STATE_H_
