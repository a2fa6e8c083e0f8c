#include "formats/json.h"

#include <fcntl.h>

#include <array>

#include "absl/strings/ascii.h"
#include "formats/errors.h"
#include "formats/file_descriptor.h"
#include "google/protobuf/util/json_util.h"
#include "kernels/core/status_macros.h"

namespace poolserve {

absl::StatusOr<std::string> CleanText(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return absl::InvalidArgumentError("the text is in UTF-16; save it as UTF-8");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::string clean(text);
  absl::StripAsciiWhitespace(&clean);
  return clean;
}

absl::Status ParseJson(std::string_view json, google::protobuf::Message& message) {
  POOLSERVE_ASSIGN_OR_RETURN(const std::string text, CleanText(json));
  if (!text.starts_with('{')) {
    return absl::InvalidArgumentError(absl::StrCat("expected a JSON object, not ", Quoted(text)));
  }
  google::protobuf::util::JsonParseOptions options;
  options.case_insensitive_enum_parsing = true;
  const auto status = google::protobuf::util::JsonStringToMessage(text, &message, options);
  if (status.ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(std::string(status.message()));
}

absl::StatusOr<v1::Pipeline> ParseSteps(std::string_view json) {
  POOLSERVE_ASSIGN_OR_RETURN(const std::string text, CleanText(json));
  v1::Pipeline pipeline;
  if (text.starts_with('{')) {
    POOLSERVE_RETURN_IF_ERROR(ParseJson(text, *pipeline.add_steps()));
  } else if (text.starts_with('[') && text.ends_with(']')) {
    POOLSERVE_RETURN_IF_ERROR(ParseJson(absl::StrCat(R"({"steps": )", text, "}"), pipeline));
  } else {
    return absl::InvalidArgumentError(absl::StrCat(
        R"(expected a JSON list of steps, such as [{"fn": "mean", "reduce": {}}], not )",
        Quoted(text)));
  }
  pipeline.set_name("y");
  return pipeline;
}

std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  std::string json;
  // It fails only on well-known types, which the API does not use.
  static_cast<void>(google::protobuf::util::MessageToJsonString(message, &json, options));
  return json;
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return SystemError(path);
  std::string contents;
  std::array<char, 16384> block;
  while (const ssize_t size = read(file.get(), block.data(), block.size())) {
    if (size < 0) return SystemError(path);
    contents.append(block.data(), size);
  }
  return contents;
}

}  // namespace poolserve
