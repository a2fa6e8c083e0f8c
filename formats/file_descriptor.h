// Closes a file descriptor when it goes out of scope.

#ifndef POOLSERVE_FORMATS_FILE_DESCRIPTOR_H_
#define POOLSERVE_FORMATS_FILE_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace poolserve {

class FileDescriptor {
 public:
  explicit FileDescriptor(int fd = -1) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(other.release()) {}
  ~FileDescriptor() {
    if (valid()) close(fd_);
  }

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_FILE_DESCRIPTOR_H_
