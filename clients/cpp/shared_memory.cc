#include "clients/cpp/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <random>

#include "formats/errors.h"
#include "formats/file_descriptor.h"

namespace poolserve::client {

absl::StatusOr<std::unique_ptr<SharedMemory>> SharedMemory::Create(int64_t bytes,
                                                                   const std::string& key_prefix) {
  if (bytes <= 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("shared memory of ", bytes, " bytes: the size must be above 0"));
  }
  std::random_device random;
  std::string key = absl::StrCat(key_prefix, absl::Hex(random()), absl::Hex(random()));
  const std::string subject = absl::StrCat("shared memory ", key, " of ", bytes, " bytes");
  const FileDescriptor file(shm_open(key.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600));
  if (!file.valid()) return SystemError(subject);
  // Claiming the pages now turns a full /dev/shm into an error here, not a SIGBUS later.
  errno = posix_fallocate(file.get(), 0, bytes);
  void* start = errno != 0
                    ? MAP_FAILED
                    : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) {
    const int error = errno;
    shm_unlink(key.c_str());
    return SystemError(subject, error);
  }
  return std::unique_ptr<SharedMemory>(new SharedMemory(
      std::move(key), {static_cast<std::byte*>(start), static_cast<size_t>(bytes)}));
}

SharedMemory::~SharedMemory() {
  munmap(bytes_.data(), bytes_.size());
  shm_unlink(key_.c_str());
}

}  // namespace poolserve::client
