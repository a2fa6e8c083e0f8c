// The plans of recent requests, so that a repeat skips validation, lowering and algorithm choice.

#ifndef POOLSERVE_ENGINE_PLAN_CACHE_H_
#define POOLSERVE_ENGINE_PLAN_CACHE_H_

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "engine/planner.h"

namespace poolserve {

// A key is all that a plan depends on: start it, then add each input.
void StartPlanKey(const Program& program, const Placement& placement, std::string& key);
void AddToPlanKey(const std::string& name, const TensorType& type, std::string& key);

// Thread-safe. Drops the least recently used.
class PlanCache {
 public:
  // A plan with a very long key counts as several, so that memory is bounded too.
  explicit PlanCache(int64_t capacity) : capacity_(capacity) {}

  std::shared_ptr<const PreparedPlan> Find(std::string_view key);
  void Add(std::string key, std::shared_ptr<const PreparedPlan> plan);

  void Report(EngineStats& stats) const;

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const PreparedPlan> plan;
  };

  const int64_t capacity_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;  // Most recently used first.
  absl::flat_hash_map<std::string_view, std::list<Entry>::iterator> by_key_;
  int64_t weight_ = 0;
  int64_t hits_ = 0;
  int64_t misses_ = 0;
};

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_PLAN_CACHE_H_
