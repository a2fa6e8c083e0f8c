// Regions of POSIX shared memory that clients have registered.

#ifndef POOLSERVE_SERVER_REGION_STORE_H_
#define POOLSERVE_SERVER_REGION_STORE_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/file_descriptor.h"
#include "server/guarded_mapping.h"

namespace poolserve::server {

struct RegionSpec {
  std::string name;
  std::string key;
  int64_t offset = 0;
  int64_t byte_size = 0;
  // Stock clients of that protocol unregister "all" regions, which must spare native clients'.
  bool from_inference_protocol = false;
};

struct Region {
  RegionSpec spec;
  FileDescriptor file;
  ino_t inode;
  std::unique_ptr<GuardedMapping> mapping;
};

// Bytes of a region, which stays mapped for as long as this exists.
struct RegionBytes {
  std::shared_ptr<const Region> region;
  std::span<std::byte> bytes;

  // Two regions may be views of one object.
  bool Overlaps(const RegionBytes& other) const;
  // Fails if the client has shrunk the object, so that the bytes read or written were not its own.
  absl::Status CheckIntact() const;
};

// Thread-safe.
class RegionStore {
 public:
  RegionStore(int64_t max_regions, std::string key_prefix)
      : max_regions_(max_regions), key_prefix_(std::move(key_prefix)) {}

  absl::Status Register(const RegionSpec& spec);
  absl::Status Unregister(const std::string& name);

  // Without a `size`, the rest of the region.
  absl::StatusOr<RegionBytes> Find(const std::string& name, int64_t offset,
                                   std::optional<int64_t> size) const;
  std::vector<RegionSpec> List() const;
  int64_t count() const;

 private:
  const int64_t max_regions_;
  const std::string key_prefix_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Region>> regions_;
};

// Shared memory is refused unless the call's listener offers it.
absl::Status CheckSharedMemoryOffered(bool offered);

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_REGION_STORE_H_
