#include "engine/plan_cache.h"

#include "engine/fingerprint.h"

namespace poolserve {
namespace {

int64_t Weight(const std::string& key) { return 1 + std::ssize(key) / 1024; }

}  // namespace

void StartPlanKey(const Program& program, const Placement& placement, std::string& key) {
  key = program.fingerprint();
  AddToFingerprint(key, placement.device, placement.algorithm);
}

void AddToPlanKey(const std::string& name, const TensorType& type, std::string& key) {
  AddToFingerprint(key, name, type.dtype, type.shape, type.quantization);
}

std::shared_ptr<const PreparedPlan> PlanCache::Find(std::string_view key) {
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) {
    ++misses_;
    return nullptr;
  }
  ++hits_;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->plan;
}

void PlanCache::Add(std::string key, std::shared_ptr<const PreparedPlan> plan) {
  const std::lock_guard lock(mutex_);
  if (Weight(key) > capacity_ || by_key_.contains(key)) return;
  weight_ += Weight(key);
  entries_.push_front({std::move(key), std::move(plan)});
  by_key_.emplace(entries_.front().key, entries_.begin());
  while (weight_ > capacity_) {
    weight_ -= Weight(entries_.back().key);
    by_key_.erase(entries_.back().key);
    entries_.pop_back();
  }
}

void PlanCache::Report(EngineStats& stats) const {
  const std::lock_guard lock(mutex_);
  stats.cached_plans = std::ssize(entries_);
  stats.plan_cache_hits = hits_;
  stats.plan_cache_misses = misses_;
}

}  // namespace poolserve
