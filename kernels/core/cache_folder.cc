#include "kernels/core/cache_folder.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <random>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"

namespace poolserve {
namespace {

namespace fs = std::filesystem;

// A file is this line, a line with the hash of the rest, and the entry.
constexpr std::string_view kFormat = "poolserve cache 1\n";
constexpr const char* kExtension = ".entry";
constexpr uintmax_t kBlockBytes = 4096;

// FNV-1a. Abseil's hashes differ from one process to the next.
std::string Hash(std::string_view bytes) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  return absl::StrCat(absl::Hex(hash, absl::kZeroPad16));
}

std::string Encode(std::string_view key, std::string_view value) {
  std::string entry = absl::StrCat(key.size(), "\n");
  entry.append(key).append(value);
  return std::string(kFormat) + Hash(entry) + "\n" + entry;
}

}  // namespace

std::string DefaultCacheRoot() {
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", "poolserve"), std::pair("HOME", ".cache/poolserve")}) {
    const char* base = std::getenv(variable);
    if (base != nullptr && *base == '/') return fs::path(base) / below;
  }
  return "";
}

CacheFolder::CacheFolder(const std::string& root, const char* name, int64_t max_bytes, LogSink log)
    : folder_(root.empty() ? fs::path() : fs::path(root) / name),
      max_bytes_(max_bytes),
      log_(std::move(log)) {}

std::optional<std::string> CacheFolder::Load(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = PathOf(key);
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error) return std::nullopt;
  std::string file(std::min<uintmax_t>(size, max_bytes_), '\0');
  std::ifstream(path, std::ios::binary).read(file.data(), std::ssize(file));

  std::string value = file.substr(std::min(Encode(key, "").size(), file.size()));
  if (file != Encode(key, value)) {
    log_({true, "ignoring a cache file", path,
          file.starts_with(kFormat) ? "it is damaged" : "it is not in this release's format"});
    fs::remove(path, error);
    return std::nullopt;
  }
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return value;
}

void CacheFolder::Store(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  std::error_code error;
  fs::create_directories(folder_.parent_path(), error);
  mkdir(folder_.c_str(), S_IRWXU);  // Entries may be code that a device will run.
  const fs::path draft = folder_ / absl::StrCat("draft-", std::random_device()(), kExtension);
  std::ofstream file(draft, std::ios::binary);
  file << Encode(key, value);
  file.close();
  if (file) {
    fs::rename(draft, PathOf(key), error);
  } else {
    error = {errno, std::generic_category()};
  }
  if (!error) return Trim();
  log_({true, "cannot write to the cache", folder_, error.message()});
  fs::remove(draft, error);
}

fs::path CacheFolder::PathOf(std::string_view key) const {
  return folder_ / (Hash(key) + kExtension);
}

void CacheFolder::Trim() const {
  std::vector<std::tuple<fs::file_time_type, fs::path, uintmax_t>> files;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error), end; file != end; file.increment(error)) {
    const uintmax_t size = file->file_size(error);
    if (error || file->path().extension() != kExtension) continue;
    files.emplace_back(file->last_write_time(error), file->path(), std::max(size, kBlockBytes));
  }
  std::ranges::sort(files, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, path, size] : files) {
    total += size;
    if (total > static_cast<uintmax_t>(max_bytes_)) fs::remove(path, error);
  }
}

}  // namespace poolserve
