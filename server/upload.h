// Memory for tensor bytes that arrive in pieces, claimed before the first of them.

#ifndef POOLSERVE_SERVER_UPLOAD_H_
#define POOLSERVE_SERVER_UPLOAD_H_

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/core/tensor.h"
#include "server/quota.h"

namespace poolserve::server {

class Upload {
 public:
  // RESOURCE_EXHAUSTED if `memory` could never hold it, and UNAVAILABLE if it cannot now.
  static absl::StatusOr<Upload> Create(int64_t size, Quota& memory);

  absl::Status Append(std::span<const ByteRange> ranges);
  absl::Status CheckComplete() const;

  std::span<std::byte> bytes() const { return {data_.get(), static_cast<size_t>(size_)}; }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };

  Quota::Share memory_;
  std::unique_ptr<std::byte, Free> data_;
  int64_t size_ = 0;
  int64_t filled_ = 0;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_UPLOAD_H_
