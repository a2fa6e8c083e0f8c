// Between gRPC's buffers and byte ranges, without copying tensors. The server and the C++ client
// both use it.

#ifndef POOLSERVE_FORMATS_GRPC_BYTES_H_
#define POOLSERVE_FORMATS_GRPC_BYTES_H_

#include <grpcpp/support/byte_buffer.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/held_tensor.h"
#include "google/protobuf/message_lite.h"

namespace poolserve {

// The bytes of a received message. The ranges stay valid when it is moved.
class ReceivedBytes {
 public:
  ReceivedBytes() = default;
  // Empties `buffer`.
  explicit ReceivedBytes(grpc::ByteBuffer& buffer);
  ReceivedBytes(ReceivedBytes&&) = default;
  ReceivedBytes& operator=(ReceivedBytes&&) = default;

  std::span<const ByteRange> ranges() const { return ranges_; }

 private:
  std::vector<grpc::Slice> slices_;
  ByteRanges ranges_;
};

// Serializes a message in parts. Fields may come in any order, so each part is simply appended.
class MessageWriter {
 public:
  MessageWriter() = default;
  explicit MessageWriter(const google::protobuf::MessageLite& fields) { Add(fields); }

  void Add(const google::protobuf::MessageLite& fields);
  // A bytes field. Long ranges are not copied: gRPC then holds `owner` until it has sent them.
  void AddBytes(int number, std::span<const ByteRange> ranges,
                const std::shared_ptr<const void>& owner);
  // A message field.
  void AddMessage(int number, const MessageWriter& message);

  int64_t size() const { return std::ssize(text_) + borrowed_bytes_; }
  grpc::ByteBuffer ToBuffer() const;

 private:
  struct Borrowed {
    size_t position;  // In `text_`.
    ByteRange range;
    std::shared_ptr<const void> owner;
  };

  std::string text_;
  std::vector<Borrowed> borrowed_;
  int64_t borrowed_bytes_ = 0;
};

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_GRPC_BYTES_H_
