#include "tests/support/wire_check.h"

#include <array>
#include <vector>

#include "formats/wire.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "inference/inference.pb.h"
#include "poolserve/v1/service.pb.h"

namespace poolserve::test {
namespace {

constexpr int64_t kNoLimit = 1 << 30;

std::string Joined(const ByteRanges& ranges) {
  std::string text;
  AppendRanges(ranges, text);
  return text;
}

// Both parse around the fields that the server does, and then put them back.
bool Reassemble(std::span<const ByteRange> ranges, v1::RunRequest& request) {
  constexpr FieldPath kData{2, 5};
  constexpr FieldPath kPipelines{0, 3};
  const auto payloads = ParseAround(ranges, std::array{kData, kPipelines}, kNoLimit, request);
  if (!payloads.ok()) return false;
  for (int i = 0; i < request.inputs_size(); ++i) {
    if (!request.inputs(i).has_data()) continue;
    request.mutable_inputs(i)->set_data(Joined(LastPayload(*payloads, kData, i)));
  }
  std::string pipelines;
  for (const Payload& payload : *payloads) {
    if (payload.field != kPipelines) continue;
    AppendFieldHeader(kPipelines.number, TotalSize(payload.ranges), pipelines);
    AppendRanges(payload.ranges, pipelines);
  }
  return request.MergeFromString(pipelines);
}

bool Reassemble(std::span<const ByteRange> ranges, inference::ModelInferRequest& request) {
  constexpr FieldPath kContents{5, 5};
  const auto payloads =
      ParseAround(ranges, std::array{kContents, FieldPath{0, 7}}, kNoLimit, request);
  if (!payloads.ok()) return false;
  for (const Payload& payload : *payloads) {
    if (payload.field != kContents) {
      request.add_raw_input_contents(Joined(payload.ranges));
    } else if (!request.mutable_inputs(payload.parent_index)
                    ->mutable_contents()
                    ->MergeFromString(Joined(payload.ranges))) {
      return false;
    }
  }
  return true;
}

// Unlike MessageDifferencer, it takes a NaN as equal to itself.
std::string Canonical(const google::protobuf::Message& message) {
  std::string bytes;
  google::protobuf::io::StringOutputStream sink(&bytes);
  google::protobuf::io::CodedOutputStream stream(&sink);
  stream.SetSerializationDeterministic(true);
  message.SerializeToCodedStream(&stream);
  stream.Trim();
  return bytes;
}

template <typename Message>
std::string Compare(const std::string& bytes, std::span<const ByteRange> ranges) {
  Message expected;
  Message got;
  const bool valid = expected.ParseFromString(bytes);
  if (valid != Reassemble(ranges, got))
    return valid ? "a valid message is refused" : "an invalid one is taken";
  if (!valid || Canonical(expected) == Canonical(got)) return "";
  return "expected " + expected.DebugString() + "but got " + got.DebugString();
}

}  // namespace

std::string WireMismatch(std::string_view bytes, size_t range_size) {
#if GOOGLE_PROTOBUF_VERSION < 4022000
  const google::protobuf::LogSilencer quiet_about_bad_strings;
#endif
  // Each range has its own allocation, so that a sanitizer sees a read past it.
  std::vector<std::vector<char>> pieces;
  for (size_t start = 0; start < bytes.size(); start += range_size) {
    const std::string_view piece = bytes.substr(start, range_size);
    pieces.emplace_back(piece.begin(), piece.end());
  }
  std::vector<ByteRange> ranges = {{}};
  for (const auto& piece : pieces) ranges.push_back(std::as_bytes(std::span(piece)));
  const std::string whole(bytes);
  return Compare<v1::RunRequest>(whole, ranges) +
         Compare<inference::ModelInferRequest>(whole, ranges);
}

}  // namespace poolserve::test
