// Tensors kept on the server under handles that cannot be guessed.

#ifndef POOLSERVE_SERVER_RESIDENT_STORE_H_
#define POOLSERVE_SERVER_RESIDENT_STORE_H_

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "engine/request.h"
#include "server/quota.h"
#include "server/upload.h"

namespace poolserve::server {

// It counts against the store's limit for as long as anyone holds it.
struct ResidentTensor {
  TensorType type;
  Upload data;
  Quota::Share share;
};

// Thread-safe. It never evicts.
class ResidentStore {
 public:
  explicit ResidentStore(int64_t max_bytes) : quota_(max_bytes) {}

  // Claims room, here and in `memory`, for a tensor that the caller then fills and adds.
  absl::StatusOr<std::shared_ptr<ResidentTensor>> Allocate(const TensorType& type, Quota& memory);
  absl::StatusOr<std::string> Add(std::shared_ptr<const ResidentTensor> tensor,
                                  Clock::time_point expiry);

  absl::StatusOr<std::shared_ptr<const ResidentTensor>> Find(const std::string& handle,
                                                             Clock::time_point now);
  absl::Status Delete(const std::string& handle, Clock::time_point now);
  void DropExpired(Clock::time_point now);

  int64_t bytes() const { return quota_.used(); }
  int64_t count() const;

 private:
  struct Entry {
    std::shared_ptr<const ResidentTensor> tensor;
    Clock::time_point expiry;
  };

  Quota quota_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  std::set<std::pair<Clock::time_point, std::string>> by_expiry_;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_RESIDENT_STORE_H_
