#include "server/program_cache.h"

#include "formats/convert.h"
#include "formats/json.h"
#include "kernels/core/status_macros.h"

namespace poolserve::server {

ProgramCache::Result ProgramCache::FromWire(const std::string& bytes) {
  return Find(bytes, [&]() -> Result {
    v1::RunRequest request;
    if (!request.ParseFromString(bytes)) {
      return absl::InvalidArgumentError("the pipelines are not valid protobuf");
    }
    return ProgramFromProto(request.pipelines());
  });
}

ProgramCache::Result ProgramCache::FromJson(const std::string& steps) {
  // No protobuf starts with a zero, so the two kinds of key cannot meet.
  return Find('\0' + steps, [&]() -> Result {
    PipelineMessages pipelines;
    POOLSERVE_ASSIGN_OR_RETURN(*pipelines.Add(), ParseSteps(steps));
    return ProgramFromProto(pipelines);
  });
}

ProgramCache::Result ProgramCache::Find(const std::string& key, absl::FunctionRef<Result()> make) {
  std::unique_lock lock(mutex_);
  if (const auto found = programs_.find(key); found != programs_.end()) {
    ++hits_;
    return found->second;
  }
  ++misses_;
  lock.unlock();
  POOLSERVE_ASSIGN_OR_RETURN(std::shared_ptr<const Program> program, make());

  // A miss costs microseconds, so a full cache simply starts afresh.
  constexpr size_t kMostEntries = 1024;
  constexpr size_t kMostKeyBytes = 128 << 10;
  lock.lock();
  if (programs_.size() == kMostEntries || key_bytes_ + key.size() > kMostKeyBytes) {
    programs_.clear();
    key_bytes_ = 0;
  }
  if (programs_.emplace(key, program).second) key_bytes_ += key.size();
  return program;
}

CacheStats ProgramCache::stats() const {
  const std::lock_guard lock(mutex_);
  return {std::ssize(programs_), hits_, misses_};
}

}  // namespace poolserve::server
