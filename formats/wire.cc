#include "formats/wire.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

enum WireType { kVarint, kFixed64, kDelimited, kGroupStart, kGroupEnd, kFixed32 };

// The longest encodings that protobuf's parser takes.
constexpr int kMaxVarint32Bytes = 5;
constexpr int kMaxVarint64Bytes = 10;

absl::Status Malformed() {
  return absl::InvalidArgumentError("the message is not valid protobuf of this call's type");
}

void AppendVarint(uint64_t value, std::string& text) {
  for (; value >= 0x80; value >>= 7) text.push_back(static_cast<char>(value | 0x80));
  text.push_back(static_cast<char>(value));
}

// Copies a message field by field, leaving out payloads.
class Splitter {
 public:
  Splitter(std::span<const ByteRange> bytes, std::span<const FieldPath> fields, int64_t limit)
      : next_ranges_(bytes), fields_(fields), limit_(limit), left_(TotalSize(bytes)) {
    rest_.reserve(256);
  }

  // Goes on until `end` bytes are left.
  absl::Status Split(int parent, int64_t end) {
    int open_groups = 0;  // Field numbers inside a group are not this message's.
    while (left_ > end) {
      const size_t field_start = rest_.size();
      uint64_t tag = 0;
      uint64_t length = 0;
      if (!CopyVarint(kMaxVarint32Bytes, end, tag)) return Malformed();
      const size_t tag_end = rest_.size();
      const auto number = static_cast<int>(static_cast<uint32_t>(tag) >> 3);
      const uint64_t type = tag & 7;
      if (number == 0 || !CopyValueHeader(type, end, length, open_groups)) return Malformed();

      const bool own = type == kDelimited && open_groups == 0;
      const FieldPath path{parent, number};
      if (own && std::ranges::count(fields_, path) != 0) {
        Payload& payload = payloads_.emplace_back(Payload{path, parent == 0 ? 0 : parents_});
        Consume(length, [&](ByteRange range) { payload.ranges.push_back(range); });
        rest_.resize(parent == 0 ? field_start : tag_end);
        if (parent != 0) rest_.push_back(0);
      } else if (own && parent == 0 &&
                 std::ranges::count(fields_, number, &FieldPath::parent) != 0) {
        rest_.resize(tag_end);
        POOLSERVE_RETURN_IF_ERROR(SplitParent(number, left_ - static_cast<int64_t>(length)));
      } else {
        if (Exceeds(length)) return DescriptionTooLong(limit_);
        Consume(length, [&](ByteRange range) { AppendRanges({&range, 1}, rest_); });
      }
      if (Exceeds(0)) return DescriptionTooLong(limit_);
    }
    return open_groups == 0 ? absl::OkStatus() : Malformed();
  }

  const std::string& rest() const { return rest_; }
  Payloads& payloads() { return payloads_; }

 private:
  bool Exceeds(uint64_t more) const {
    return rest_.size() + sizeof(Payload) * payloads_.size() + more > static_cast<uint64_t>(limit_);
  }

  // The parent's new length is known only afterwards, so it goes into a varint of fixed width.
  absl::Status SplitParent(int number, int64_t end) {
    const size_t length_at = rest_.size();
    rest_.append(kMaxVarint32Bytes, 0);
    POOLSERVE_RETURN_IF_ERROR(Split(number, end));
    ++parents_;
    const uint64_t length = rest_.size() - length_at - kMaxVarint32Bytes;
    for (int i = 0; i < kMaxVarint32Bytes; ++i) {
      const int more = i + 1 < kMaxVarint32Bytes ? 0x80 : 0;
      rest_[length_at + i] = static_cast<char>(((length >> (7 * i)) & 0x7F) | more);
    }
    return absl::OkStatus();
  }

  // Sets `length` to the bytes of the field that are still to come.
  bool CopyValueHeader(uint64_t type, int64_t end, uint64_t& length, int& open_groups) {
    uint64_t value = 0;
    switch (type) {
      case kVarint:
        return CopyVarint(kMaxVarint64Bytes, end, value);
      case kGroupStart:
        ++open_groups;
        return true;
      case kGroupEnd:
        return --open_groups >= 0;
      case kFixed32:
        length = 4;
        break;
      case kFixed64:
        length = 8;
        break;
      case kDelimited:
        if (!CopyVarint(kMaxVarint32Bytes, end, length)) return false;
        break;
      default:
        return false;
    }
    return length <= static_cast<uint64_t>(left_ - end);
  }

  bool CopyVarint(int max_bytes, int64_t end, uint64_t& value) {
    for (int i = 0; i < max_bytes && left_ > end; ++i) {
      uint64_t byte = 0;
      Consume(1, [&](ByteRange range) { byte = static_cast<uint64_t>(range[0]); });
      rest_.push_back(static_cast<char>(byte));
      value |= (byte & 0x7F) << (7 * i);
      if (byte < 0x80) return true;
    }
    return false;
  }

  // The caller has checked that there are so many bytes.
  template <typename Take>
  void Consume(uint64_t bytes, Take take) {
    left_ -= static_cast<int64_t>(bytes);
    while (bytes > 0) {
      while (range_.empty()) {
        range_ = next_ranges_.front();
        next_ranges_ = next_ranges_.subspan(1);
      }
      const size_t size = std::min<uint64_t>(bytes, range_.size());
      take(range_.first(size));
      range_ = range_.subspan(size);
      bytes -= size;
    }
  }

  ByteRange range_;
  std::span<const ByteRange> next_ranges_;
  const std::span<const FieldPath> fields_;
  const int64_t limit_;
  int64_t left_;
  int parents_ = 0;
  std::string rest_;
  Payloads payloads_;
};

}  // namespace

absl::StatusOr<Payloads> ParseAround(std::span<const ByteRange> bytes,
                                     std::span<const FieldPath> fields,
                                     int64_t max_description_bytes,
                                     google::protobuf::MessageLite& message) {
  Splitter splitter(bytes, fields, max_description_bytes);
  POOLSERVE_RETURN_IF_ERROR(splitter.Split(0, 0));
  if (!message.ParseFromString(splitter.rest())) return Malformed();
  return std::move(splitter.payloads());
}

ByteRanges LastPayload(const Payloads& payloads, FieldPath field, int parent_index) {
  const auto found = std::find_if(payloads.rbegin(), payloads.rend(), [&](const Payload& payload) {
    return payload.field == field && payload.parent_index == parent_index;
  });
  return found == payloads.rend() ? ByteRanges() : found->ranges;
}

ByteRanges MergedPayload(const Payloads& payloads, FieldPath field, int parent_index) {
  ByteRanges merged;
  for (const Payload& payload : payloads) {
    if (payload.field == field && payload.parent_index == parent_index) {
      merged.insert(merged.end(), payload.ranges.begin(), payload.ranges.end());
    }
  }
  return merged;
}

void AppendRanges(std::span<const ByteRange> ranges, std::string& text) {
  for (const ByteRange range : ranges) {
    text.append(reinterpret_cast<const char*>(range.data()), range.size());
  }
}

void AppendFieldHeader(int number, uint64_t length, std::string& text) {
  AppendVarint((static_cast<uint64_t>(number) << 3) | kDelimited, text);
  AppendVarint(length, text);
}

absl::Status DescriptionTooLong(int64_t max_description_bytes) {
  return absl::ResourceExhaustedError(
      absl::StrCat("apart from its tensors' data, the message is longer than the limit of ",
                   max_description_bytes, " bytes (--max-description-bytes)"));
}

}  // namespace poolserve
