// Programs by the bytes that described them, so that repeated pipelines are parsed and checked
// once.

#ifndef POOLSERVE_SERVER_PROGRAM_CACHE_H_
#define POOLSERVE_SERVER_PROGRAM_CACHE_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/program.h"

namespace poolserve::server {

struct CacheStats {
  int64_t entries = 0;
  int64_t hits = 0;
  int64_t misses = 0;
};

// Thread-safe and bounded.
class ProgramCache {
 public:
  using Result = absl::StatusOr<std::shared_ptr<const Program>>;

  // Takes a serialized RunRequest that has pipelines alone.
  Result FromWire(const std::string& bytes);
  // Takes what ParseSteps does.
  Result FromJson(const std::string& steps);

  CacheStats stats() const;

 private:
  Result Find(const std::string& key, absl::FunctionRef<Result()> make);

  mutable std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Program>> programs_;
  size_t key_bytes_ = 0;
  int64_t hits_ = 0;
  int64_t misses_ = 0;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_PROGRAM_CACHE_H_
