// Finds the large fields of a serialized message, so that protobuf parses the rest and never
// copies a tensor.

#ifndef POOLSERVE_FORMATS_WIRE_H_
#define POOLSERVE_FORMATS_WIRE_H_

#include <cstdint>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "formats/held_tensor.h"
#include "google/protobuf/message_lite.h"

namespace poolserve {

// A length-delimited field, by number.
struct FieldPath {
  int parent = 0;  // The repeated message field that holds it, or 0 for the top level.
  int number = 0;

  bool operator==(const FieldPath&) const = default;
};

// One occurrence of a field that was left in place.
struct Payload {
  FieldPath field;
  int parent_index = 0;
  ByteRanges ranges;
};

// In the order of the wire.
using Payloads = absl::InlinedVector<Payload, 4>;

// Parses `bytes` into `message`, but for the contents of `fields`, which the result points to. The
// message lacks those of the top level, and has nested ones present but empty, so that a oneof
// still says which case came last. `fields` may name one parent at most.
//
// Parsed messages can be fifty times their size on the wire, so what remains for protobuf is held
// to `max_description_bytes`; past that the status is RESOURCE_EXHAUSTED.
absl::StatusOr<Payloads> ParseAround(std::span<const ByteRange> bytes,
                                     std::span<const FieldPath> fields,
                                     int64_t max_description_bytes,
                                     google::protobuf::MessageLite& message);

// The value of a singular bytes field: its last occurrence, or no ranges.
ByteRanges LastPayload(const Payloads& payloads, FieldPath field, int parent_index = 0);
// The value of a singular message field: all its occurrences, which protobuf would merge.
ByteRanges MergedPayload(const Payloads& payloads, FieldPath field, int parent_index = 0);

void AppendRanges(std::span<const ByteRange> ranges, std::string& text);
// Appends the tag and the length that come before a field's contents.
void AppendFieldHeader(int number, uint64_t length, std::string& text);

absl::Status DescriptionTooLong(int64_t max_description_bytes);

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_WIRE_H_
