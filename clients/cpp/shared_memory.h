// POSIX shared memory that this process creates, for a server on the same machine to map.

#ifndef POOLSERVE_CLIENTS_CPP_SHARED_MEMORY_H_
#define POOLSERVE_CLIENTS_CPP_SHARED_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace poolserve::client {

class SharedMemory {
 public:
  // The key is `key_prefix` and a random suffix. Only this user can open it.
  static absl::StatusOr<std::unique_ptr<SharedMemory>> Create(
      int64_t bytes, const std::string& key_prefix = "/poolserve-");

  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  // Unmaps and unlinks it.
  ~SharedMemory();

  // Also the name that Client::Register gives the region.
  const std::string& key() const { return key_; }
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  SharedMemory(std::string key, std::span<std::byte> bytes) : key_(std::move(key)), bytes_(bytes) {}

  std::string key_;
  std::span<std::byte> bytes_;
};

}  // namespace poolserve::client

#endif  // POOLSERVE_CLIENTS_CPP_SHARED_MEMORY_H_
