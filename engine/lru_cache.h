// A bounded cache in memory, for plans and for the results of profiles.

#ifndef POOLSERVE_ENGINE_LRU_CACHE_H_
#define POOLSERVE_ENGINE_LRU_CACHE_H_

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "engine/engine.h"

namespace poolserve {

// Thread-safe. Drops the least recently used.
template <class Value>
class LruCache {
 public:
  // An entry with a very long key counts as several, so that memory is bounded too.
  explicit LruCache(int64_t capacity) : capacity_(capacity) {}

  std::shared_ptr<const Value> Find(std::string_view key) {
    const std::lock_guard lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) {
      ++misses_;
      return nullptr;
    }
    ++hits_;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void Put(std::string key, std::shared_ptr<const Value> value) {
    const std::lock_guard lock(mutex_);
    if (const auto found = by_key_.find(key); found != by_key_.end()) {
      found->second->value = std::move(value);
      return;
    }
    if (Weight(key) > capacity_) return;
    weight_ += Weight(key);
    entries_.push_front({std::move(key), std::move(value)});
    by_key_.emplace(entries_.front().key, entries_.begin());
    while (weight_ > capacity_) {
      weight_ -= Weight(entries_.back().key);
      by_key_.erase(entries_.back().key);
      entries_.pop_back();
    }
  }

  EngineStats::Cache stats() const {
    const std::lock_guard lock(mutex_);
    return {std::ssize(entries_), hits_, misses_};
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Value> value;
  };

  static int64_t Weight(const std::string& key) { return 1 + std::ssize(key) / 1024; }

  const int64_t capacity_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;  // Most recently used first.
  absl::flat_hash_map<std::string_view, typename std::list<Entry>::iterator> by_key_;
  int64_t weight_ = 0;
  int64_t hits_ = 0;
  int64_t misses_ = 0;
};

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_LRU_CACHE_H_
