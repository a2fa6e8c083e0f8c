#include "server/resident_store.h"

#include <unistd.h>

#include <algorithm>
#include <vector>

#include "absl/strings/escaping.h"
#include "formats/errors.h"
#include "kernels/core/status_macros.h"

namespace poolserve::server {
namespace {

// Covers the bookkeeping, so that the limit also bounds the number of tensors.
constexpr int64_t kLeastCharge = 1024;

// It does not quote the handle, which is a secret.
absl::Status NoSuchTensor() {
  return absl::NotFoundError(
      "no resident tensor has this handle: it was deleted, has expired, or is on another replica");
}

}  // namespace

absl::StatusOr<std::shared_ptr<ResidentTensor>> ResidentStore::Allocate(const TensorType& type,
                                                                        Quota& memory) {
  POOLSERVE_ASSIGN_OR_RETURN(const int64_t size, CheckedByteSize(type));
  std::optional<Quota::Share> share = quota_.TryTake(std::max(size, kLeastCharge));
  if (!share) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the tensor has ", size, " bytes, and resident tensors already take ", bytes(),
                     " of the limit of ", quota_.capacity(), " (--max-resident-bytes)"));
  }
  POOLSERVE_ASSIGN_OR_RETURN(Upload data, Upload::Create(size, memory));
  return std::make_shared<ResidentTensor>(ResidentTensor{type, std::move(data), *std::move(share)});
}

absl::StatusOr<std::string> ResidentStore::Add(std::shared_ptr<const ResidentTensor> tensor,
                                               Clock::time_point expiry) {
  std::string secret(16, '\0');
  if (getentropy(secret.data(), secret.size()) != 0) return SystemError("getentropy");
  std::string handle = absl::BytesToHexString(secret);
  const std::lock_guard lock(mutex_);
  entries_[handle] = {std::move(tensor), expiry};
  by_expiry_.emplace(expiry, handle);
  return handle;
}

absl::StatusOr<std::shared_ptr<const ResidentTensor>> ResidentStore::Find(const std::string& handle,
                                                                          Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(handle);
  if (found == entries_.end() || found->second.expiry <= now) return NoSuchTensor();
  return found->second.tensor;
}

absl::Status ResidentStore::Delete(const std::string& handle, Clock::time_point now) {
  decltype(entries_)::node_type removed;  // Freeing can take long, so it comes after the unlock.
  const std::lock_guard lock(mutex_);
  removed = entries_.extract(handle);
  if (!removed) return NoSuchTensor();
  by_expiry_.erase({removed.mapped().expiry, handle});
  return removed.mapped().expiry <= now ? NoSuchTensor() : absl::OkStatus();
}

void ResidentStore::DropExpired(Clock::time_point now) {
  std::vector<decltype(entries_)::node_type> removed;
  const std::lock_guard lock(mutex_);
  while (!by_expiry_.empty() && by_expiry_.begin()->first <= now) {
    removed.push_back(entries_.extract(by_expiry_.begin()->second));
    by_expiry_.erase(by_expiry_.begin());
  }
}

int64_t ResidentStore::count() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(entries_);
}

}  // namespace poolserve::server
