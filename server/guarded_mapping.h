// A shared mapping that survives its file being cut short.
//
// Touching a page past the file's end raises SIGBUS, on whichever thread does it. The handler puts
// zero pages over the whole mapping and marks it, so the work runs to its end and can then be
// failed.

#ifndef POOLSERVE_SERVER_GUARDED_MAPPING_H_
#define POOLSERVE_SERVER_GUARDED_MAPPING_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"

namespace poolserve::server {

class GuardedMapping {
 public:
  struct Slot;

  // For reading and writing. `offset` need not be a multiple of the page size.
  static absl::StatusOr<std::unique_ptr<GuardedMapping>> Create(int fd, int64_t offset,
                                                                int64_t size);

  GuardedMapping(const GuardedMapping&) = delete;
  GuardedMapping& operator=(const GuardedMapping&) = delete;
  ~GuardedMapping();

  std::span<std::byte> bytes() const { return bytes_; }
  // Once it is true, the bytes are no longer the file's.
  bool faulted() const;

 private:
  GuardedMapping(Slot& slot, std::span<std::byte> bytes) : slot_(slot), bytes_(bytes) {}

  Slot& slot_;
  std::span<std::byte> bytes_;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_GUARDED_MAPPING_H_
