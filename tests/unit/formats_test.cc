#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <numeric>
#include <random>

#include "absl/strings/ascii.h"
#include "formats/convert.h"
#include "formats/grpc_bytes.h"
#include "formats/json.h"
#include "formats/npy.h"
#include "formats/wire.h"
#include "tests/support/wire_check.h"

namespace poolserve {
namespace {

using ::testing::HasSubstr;
using namespace std::string_literals;  // NOLINT(google-build-using-namespace)

ByteRange BytesOf(const std::string& text) { return std::as_bytes(std::span(text)); }

std::string Joined(std::span<const ByteRange> ranges) {
  std::string text;
  AppendRanges(ranges, text);
  return text;
}

std::string Field(int number, const std::string& contents) {
  std::string field;
  AppendFieldHeader(number, contents.size(), field);
  return field + contents;
}

std::string SampleRequest() {
  v1::RunRequest request;
  const absl::Status status = ParseJson(R"({"id": "a", "inputs": [
      {"name": "x", "dtype": "int8", "shape": [2, 3], "data": "AQIDBAUG", "quantization": {"scale": 2}},
      {"name": "m", "handle": "h"}, {"name": "w", "data": ""}],
      "pipelines": [{"name": "y", "steps": [{"fn": "lp", "p": 3, "reduce": {"axes": [-1]}}]}]})",
                                        request);
  EXPECT_TRUE(status.ok()) << status;
  return request.SerializeAsString();
}

TEST(Wire, AgreesWithProtobufOnUnusualEncodings) {
  for (const std::string& bytes : {
           SampleRequest(),
           SampleRequest() + SampleRequest(),
           Field(2, Field(5, "first") + Field(5, "last")),
           Field(2, Field(5, "data") + Field(6, "then a handle")),
           Field(2, Field(6, "a handle") + Field(5, "then data")),
           "\x7B" + Field(2, Field(5, "inside an unknown group")) + "\x7C",
           Field(2, "\x28\x07"),                // The field of the data, as a varint.
           Field(2, "\xAA\x80\x00\x81\x00z"s),  // Padded varints.
           Field(2, "\x2A\x09short") + Field(1, "the length runs past its parent"),
           "\x12\xFF\xFF\xFF\xFF\x7F"s,
           Field(5, Field(5, Field(6, "1234")) + Field(5, Field(6, "5678"))) + Field(7, "raw"),
       }) {
    for (const size_t range_size : {1, 2, 3, 7, 1000}) {
      EXPECT_EQ(test::WireMismatch(bytes, range_size), "") << testing::PrintToString(bytes);
    }
  }
}

TEST(Wire, AgreesWithProtobufOnDamagedMessages) {
  std::mt19937 random(1);
  const std::string sample = SampleRequest();
  for (int i = 0; i < 3000; ++i) {
    std::string bytes =
        sample.substr(0, sample.size() - (i % 3 == 0 ? random() % sample.size() : 0));
    bytes[random() % bytes.size()] = static_cast<char>(random() % 128);
    ASSERT_EQ(test::WireMismatch(bytes, 1 + random() % 20), "") << testing::PrintToString(bytes);
  }
}

TEST(Wire, PointsIntoTheMessageAndBoundsOnlyTheRest) {
  constexpr FieldPath kData{2, 5};
  const std::string bytes = Field(2, Field(5, std::string(5000, 'd')));
  const ByteRange range = BytesOf(bytes);
  v1::RunRequest request;
  const auto payloads = ParseAround({&range, 1}, {&kData, 1}, 1000, request);
  ASSERT_TRUE(payloads.ok()) << payloads.status();
  EXPECT_EQ(LastPayload(*payloads, kData).front().data(), range.last(5000).data());

  const absl::Status status = ParseAround({&range, 1}, {}, 1000, request).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(status.ToString(), HasSubstr("--max-description-bytes"));
}

TEST(MessageWriter, LendsLongRangesUntilTheBufferIsGone) {
  auto data = std::make_shared<std::string>(10000, 'd');
  const std::weak_ptr<std::string> watched = data;
  const std::string tail = "end";
  ReceivedBytes received;
  {
    MessageWriter tensor;
    tensor.AddBytes(5, std::array{BytesOf(*data), BytesOf(tail)}, data);
    MessageWriter request;
    request.AddMessage(2, tensor);
    request.AddMessage(2, tensor);
    grpc::ByteBuffer buffer = request.ToBuffer();
    EXPECT_EQ(request.size(), buffer.Length());
    received = ReceivedBytes(buffer);
  }
  EXPECT_EQ(Joined(received.ranges()),
            Field(2, Field(5, *data + tail)) + Field(2, Field(5, *data + tail)));
  EXPECT_EQ(received.ranges()[1].data(), BytesOf(*data).data());
  data.reset();
  EXPECT_FALSE(watched.expired());
  received = {};
  EXPECT_TRUE(watched.expired());
}

TEST(Convert, EnumsLineUpByName) {
  for (int i = 0; i < std::ssize(kFnNames); ++i) {
    EXPECT_EQ(absl::AsciiStrToLower(v1::Fn_Name(static_cast<v1::Fn>(i + 1))), kFnNames[i]);
  }
  for (const DTypeInfo& info : kDTypes) {
    v1::Tensor tensor;
    TypeToProto({info.dtype}, tensor);
    EXPECT_EQ(absl::AsciiStrToLower(v1::DType_Name(tensor.dtype())), info.name);
    EXPECT_EQ(TypeFromProto(tensor)->dtype, info.dtype);
  }
}

TEST(Json, TakesStepsAsPeopleSaveThem) {
  const std::string expected =
      ParseSteps(R"([{"fn": "sum_sqrt_n", "reduce": {}, "skip_nan": true}])")->DebugString();
  for (const char* json :
       {"\xEF\xBB\xBF[{\"fn\": \"Sum_Sqrt_N\",\r\n\"reduce\": {}, \"skipNan\": true}]\r\n",
        R"( {"fn": "SUM_SQRT_N", "reduce": {}, "skip_nan": true})"}) {
    EXPECT_EQ(ParseSteps(json)->DebugString(), expected);
  }
}

TEST(Json, SaysWhatWouldBeRight) {
  for (const auto& [json, advice] : std::vector<std::pair<std::string, std::string>>{
           {R"([{"pool": {"kernal": [2]}}])", R"(steps[0].pool.kernal"; those there are kernel, )"},
           {R"({"fn": "median"})", R"(fn is "median"; it must be one of max, min, )"},
           {R"({"pool": {"kernel": 2}})", "pool.kernel must be a list"},
           {R"({"pool": {"pads": [[1, 1], [0, 0]]}})", "pool.pads[0] must not be null or a list"},
           {R"({"pool": {"kernel": [null, 2]}})", "pool.kernel[0] must not be null"},
           {R"({"fill": NaN})", "in quotes"},
           {"\xFF\xFE[\0]\0"s, "UTF-8"},
           {"", "list of steps"},
       }) {
    EXPECT_THAT(ParseSteps(json).status().ToString(), HasSubstr(advice));
  }
}

std::string Npy(const std::string& header, const std::string& data, char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return "\x93NUMPY"s + version + '\0' + length + header + data;
}

TEST(Npy, ReadsEveryHeaderVersion) {
  for (const char version : {1, 2, 3}) {
    const std::string file =
        Npy("{\"shape\": (2L, 1L), 'fortran_order':False,'descr': '|u1'}\n", "ab", version);
    const auto tensor = ParseNpy(BytesOf(file));
    ASSERT_TRUE(tensor.ok()) << tensor.status();
    EXPECT_EQ(ToString(tensor->view.type), "uint8[2, 1]");
    EXPECT_EQ(Joined(tensor->view.ranges), "ab");
  }
}

TEST(Npy, ConvertsFortranOrderAndBigEndian) {
  std::string data;
  for (int k = 0; k < 37; ++k) {
    for (int j = 0; j < 5; ++j) {
      for (int i = 0; i < 41; ++i) {
        const int value = (i * 5 + j) * 37 + k;
        data += {static_cast<char>(value / 256), static_cast<char>(value % 256)};
      }
    }
  }
  const auto tensor =
      ParseNpy(BytesOf(Npy("{'descr': '>i2', 'fortran_order': True, 'shape': (41, 5, 37)}", data)));
  ASSERT_TRUE(tensor.ok()) << tensor.status();
  std::vector<int16_t> got(data.size() / 2);
  Gather(tensor->view.ranges, got.data());
  std::vector<int16_t> expected(got.size());
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(got, expected);
}

TEST(Npy, NamesWhatIsWrong) {
  const auto file = [](const std::string& descr, const std::string& shape,
                       const std::string& data) {
    return Npy("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}", data);
  };
  for (const auto& [bytes, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "not a .npy file"},
           {"PK\3\4", "zip archive"},
           {Npy("{}", "", 4), "version is 4"},
           {Npy("{'descr': '<f4'}", ""), "malformed"},
           {file("'<f4'", "(1,)", "").substr(0, 20), "cut short"},
           {file("'<f4'", "(1,)", "123"), "cut short"},
           {file("'<f4'", "()", "12345"), "more than one array"},
           {file("'<c8'", "()", ""), "<c8"},
           {file("[('a', '<f4')]", "()", ""), "structured"},
           {file("'<f4'", "(-1,)", ""), "negative"},
           {file("'<f4'", "(4294967296, 4294967296)", ""), "overflows"},
       }) {
    EXPECT_THAT(ParseNpy(BytesOf(bytes)).status().ToString(), HasSubstr(cause));
  }
}

TEST(Npy, ReplacesTheFileThatItIsMappedFrom) {
  const std::string path = testing::TempDir() + std::to_string(getpid()) + "-formats.npy";
  const std::string data = "abcdefgh";
  ASSERT_TRUE(WriteNpy(path, {{DType::kBfloat16, {4}}, {BytesOf(data)}}).ok());
  auto mapped = ReadNpy(path);
  ASSERT_TRUE(mapped.ok()) << mapped.status();
  mapped->view.type.shape = {2, 2};
  ASSERT_TRUE(WriteNpy(path, mapped->view).ok());
  const auto again = ReadNpy(path);
  EXPECT_EQ(ToString(again->view.type), "bfloat16[2, 2]");
  EXPECT_EQ(Joined(again->view.ranges), data);
  EXPECT_EQ(std::filesystem::file_size(path) % 64, data.size());
  std::filesystem::remove(path);
  EXPECT_THAT(ReadNpy(path).status().ToString(), HasSubstr(path));
}

}  // namespace
}  // namespace poolserve
