// Prepared plans, from the caches where they can be.

#ifndef POOLSERVE_ENGINE_PLAN_SOURCE_H_
#define POOLSERVE_ENGINE_PLAN_SOURCE_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/device.h"
#include "engine/lru_cache.h"
#include "engine/planner.h"
#include "kernels/core/cache_folder.h"

namespace poolserve {

// Thread-safe. A repeated request skips validation, lowering and the choice of algorithms. The
// winners of profiles are kept apart from the plans, and on disk as well, since they cost far more.
class PlanSource {
 public:
  explicit PlanSource(const EngineOptions& options);

  absl::StatusOr<std::shared_ptr<const PreparedPlan>> Find(const Request& request,
                                                           Backend& backend);
  // Blocks. For a plan that awaits its profile, gives the one that replaces it.
  absl::StatusOr<std::shared_ptr<const PreparedPlan>> Tune(const Request& request, Device& device,
                                                           const PreparedPlan& untuned);
  absl::StatusOr<Explanation> Explain(const Request& request, Backend& backend);

  void Report(EngineStats& stats) const;

 private:
  using Winners = std::vector<std::string>;

  Policy PolicyOf(const Request& request) const;
  std::string TuningKey(const Request& request, const Backend& backend) const;
  Winners FindWinners(const Request& request, const Backend& backend);
  absl::StatusOr<std::shared_ptr<const PreparedPlan>> Prepare(const Request& request,
                                                              Backend& backend,
                                                              const Winners& winners);

  const EngineOptions& options_;
  LruCache<PreparedPlan> plans_;
  LruCache<Winners> tunings_;
  const CacheFolder stored_tunings_;
};

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_PLAN_SOURCE_H_
