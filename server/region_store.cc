#include "server/region_store.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>

#include "formats/errors.h"
#include "kernels/core/status_macros.h"

namespace poolserve::server {
namespace {

// shm_open ignores leading slashes.
std::string_view BareKey(std::string_view key) {
  return key.substr(std::min(key.find_first_not_of('/'), key.size()));
}

int64_t OffsetInObject(const RegionBytes& slice) {
  return slice.region->spec.offset + (slice.bytes.data() - slice.region->mapping->bytes().data());
}

absl::Status CheckBounds(int64_t offset, int64_t size, const std::string& whole,
                         int64_t whole_size) {
  if (offset >= 0 && size >= 0 && offset <= whole_size && size <= whole_size - offset) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(size, " bytes at offset ", offset,
                                                 " do not lie within ", Quoted(whole),
                                                 ", which has ", whole_size));
}

absl::Status NoSuchRegion(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("no region ", Quoted(name), " is registered"));
}

absl::StatusOr<std::shared_ptr<const Region>> Map(const RegionSpec& spec) {
  const std::string subject = "shared memory " + Quoted(spec.key);
  FileDescriptor file(shm_open(spec.key.c_str(), O_RDWR, 0));
  struct stat info {};
  if (!file.valid() || fstat(file.get(), &info) != 0) return SystemError(subject);
  POOLSERVE_RETURN_IF_ERROR(CheckBounds(spec.offset, spec.byte_size, spec.key, info.st_size));
  auto mapping = GuardedMapping::Create(file.get(), spec.offset, spec.byte_size);
  if (!mapping.ok()) return InContext(subject, mapping.status());
  return std::make_shared<const Region>(
      Region{spec, std::move(file), info.st_ino, *std::move(mapping)});
}

}  // namespace

bool RegionBytes::Overlaps(const RegionBytes& other) const {
  const int64_t start = OffsetInObject(*this);
  const int64_t other_start = OffsetInObject(other);
  return region->inode == other.region->inode &&
         std::max(start, other_start) <
             std::min(start + std::ssize(bytes), other_start + std::ssize(other.bytes));
}

absl::Status RegionBytes::CheckIntact() const {
  // A cut within the last page raises no signal.
  struct stat info {};
  if (!region->mapping->faulted() && fstat(region->file.get(), &info) == 0 &&
      info.st_size >= OffsetInObject(*this) + std::ssize(bytes)) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "the shared memory of region ", Quoted(region->spec.name),
      " has shrunk, or its file system is full; unregister the region and register it again"));
}

absl::Status RegionStore::Register(const RegionSpec& spec) {
  if (spec.name.empty() || spec.name.size() > NAME_MAX || spec.byte_size <= 0) {
    return absl::InvalidArgumentError(
        "a region needs a name of 1 to 255 bytes, and a byte_size above 0");
  }
  const std::string_view key = BareKey(spec.key);
  if (key.empty() || spec.key.size() > NAME_MAX ||
      key.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
    return absl::InvalidArgumentError(absl::StrCat(
        "key is ", Quoted(spec.key), "; it must be a name for shm_open, such as \"/frames\""));
  }
  if (!key.starts_with(BareKey(key_prefix_))) {
    return absl::FailedPreconditionError(absl::StrCat("key is ", Quoted(spec.key),
                                                      "; it must start with ", Quoted(key_prefix_),
                                                      " (--shm-key-prefix)"));
  }
  const std::lock_guard lock(mutex_);
  if (regions_.contains(spec.name)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a region ", Quoted(spec.name),
                     " is registered already; unregister it or pick another name"));
  }
  if (std::ssize(regions_) >= max_regions_) {
    return absl::ResourceExhaustedError(
        absl::StrCat(max_regions_, " regions are registered, which is the limit (--max-regions)"));
  }
  POOLSERVE_ASSIGN_OR_RETURN(regions_[spec.name], Map(spec));
  return absl::OkStatus();
}

absl::Status RegionStore::Unregister(const std::string& name) {
  decltype(regions_)::node_type removed;  // Unmapping comes after the unlock.
  const std::lock_guard lock(mutex_);
  removed = regions_.extract(name);
  return removed ? absl::OkStatus() : NoSuchRegion(name);
}

absl::StatusOr<RegionBytes> RegionStore::Find(const std::string& name, int64_t offset,
                                              std::optional<int64_t> size) const {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(name);
  if (found == regions_.end()) return NoSuchRegion(name);
  const std::span<std::byte> bytes = found->second->mapping->bytes();
  POOLSERVE_RETURN_IF_ERROR(CheckBounds(offset, size.value_or(0), name, std::ssize(bytes)));
  return RegionBytes{found->second,
                     bytes.subspan(offset, size.value_or(std::ssize(bytes) - offset))};
}

std::vector<RegionSpec> RegionStore::List() const {
  const std::lock_guard lock(mutex_);
  std::vector<RegionSpec> specs;
  specs.reserve(regions_.size());
  for (const auto& [name, region] : regions_) specs.push_back(region->spec);
  return specs;
}

int64_t RegionStore::count() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(regions_);
}

absl::Status CheckSharedMemoryOffered(bool offered) {
  if (offered) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this address offers no shared memory; connect to one named by the server's --shm-listen");
}

}  // namespace poolserve::server
