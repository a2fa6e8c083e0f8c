#include "formats/grpc_bytes.h"

#include "formats/wire.h"

namespace poolserve {
namespace {

// Copying this much costs less than one more slice does.
constexpr size_t kLongestCopy = 2048;

}  // namespace

ReceivedBytes::ReceivedBytes(grpc::ByteBuffer& buffer) {
  // It fails only on a buffer that holds no message, which then reads as an empty one.
  static_cast<void>(buffer.Dump(&slices_));
  buffer.Clear();
  ranges_.reserve(slices_.size());
  for (const grpc::Slice& slice : slices_) {
    ranges_.push_back(std::as_bytes(std::span(slice.begin(), slice.size())));
  }
}

void MessageWriter::Add(const google::protobuf::MessageLite& fields) {
  // It fails only past 2 GiB, which nothing but a tensor comes near.
  static_cast<void>(fields.AppendToString(&text_));
}

void MessageWriter::AddBytes(int number, std::span<const ByteRange> ranges,
                             const std::shared_ptr<const void>& owner) {
  AppendFieldHeader(number, TotalSize(ranges), text_);
  for (const ByteRange range : ranges) {
    if (range.size() <= kLongestCopy) {
      AppendRanges({&range, 1}, text_);
    } else {
      borrowed_.push_back({text_.size(), range, owner});
      borrowed_bytes_ += std::ssize(range);
    }
  }
}

void MessageWriter::AddMessage(int number, const MessageWriter& message) {
  AppendFieldHeader(number, message.size(), text_);
  for (const Borrowed& part : message.borrowed_) {
    borrowed_.push_back({text_.size() + part.position, part.range, part.owner});
  }
  borrowed_bytes_ += message.borrowed_bytes_;
  text_ += message.text_;
}

grpc::ByteBuffer MessageWriter::ToBuffer() const {
  using Owner = std::shared_ptr<const void>;
  absl::InlinedVector<grpc::Slice, 4> slices;
  size_t copied = 0;
  const auto copy_up_to = [&](size_t end) {
    if (end > copied) slices.emplace_back(&text_[copied], end - copied);
    copied = end;
  };
  for (const Borrowed& part : borrowed_) {
    copy_up_to(part.position);
    slices.emplace_back(
        const_cast<std::byte*>(part.range.data()), part.range.size(),
        [](void* owner) { delete static_cast<Owner*>(owner); }, new Owner(part.owner));
  }
  copy_up_to(text_.size());
  return {slices.data(), slices.size()};
}

}  // namespace poolserve
