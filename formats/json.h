// Messages as JSON: protobuf's own form, with enums in any letter case.

#ifndef POOLSERVE_FORMATS_JSON_H_
#define POOLSERVE_FORMATS_JSON_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "poolserve/v1/step.pb.h"

namespace poolserve {

// Text without its UTF-8 byte order mark and surrounding white space. UTF-16 is an error.
absl::StatusOr<std::string> CleanText(std::string_view text);

// An unknown field is an error. A UTF-8 byte order mark is skipped.
absl::Status ParseJson(std::string_view json, google::protobuf::Message& message);

// Takes a list of steps, or one step, and gives a pipeline called "y".
absl::StatusOr<v1::Pipeline> ParseSteps(std::string_view json);

// Indented, with field names as the .proto files spell them.
std::string ToJson(const google::protobuf::Message& message);

// The whole of a file. Errors name it.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_JSON_H_
