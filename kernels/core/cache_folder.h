// A bounded cache on disk, with one file for each entry, so that processes can share it.

#ifndef POOLSERVE_KERNELS_CORE_CACHE_FOLDER_H_
#define POOLSERVE_KERNELS_CORE_CACHE_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/core/log_sink.h"

namespace poolserve {

// The user's own: $XDG_CACHE_HOME/poolserve or ~/.cache/poolserve. Empty without those variables.
std::string DefaultCacheRoot();

// Thread-safe. Nothing here fails: trouble is logged, and costs a miss.
class CacheFolder {
 public:
  // The folder `name` in `root`. With an empty `root` it keeps nothing.
  CacheFolder(const std::string& root, const char* name, int64_t max_bytes, LogSink log);

  std::optional<std::string> Load(std::string_view key) const;
  // Replaces the entry in one step, and drops the least recently used to stay within the bound.
  void Store(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path PathOf(std::string_view key) const;
  void Trim() const;

  const std::filesystem::path folder_;
  const int64_t max_bytes_;
  const LogSink log_;
};

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CORE_CACHE_FOLDER_H_
