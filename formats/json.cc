#include "formats/json.h"

#include <fcntl.h>

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "formats/errors.h"
#include "formats/file_descriptor.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::EnumDescriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Struct;
using google::protobuf::Value;

absl::Status Parse(const std::string& text, google::protobuf::Message& message) {
  google::protobuf::util::JsonParseOptions options;
  options.case_insensitive_enum_parsing = true;
  const auto status = google::protobuf::util::JsonStringToMessage(text, &message, options);
  if (status.ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(std::string(status.message()));
}

absl::Status CheckEnum(const std::string& place, const std::string& name,
                       const EnumDescriptor& type) {
  if (type.FindValueByName(absl::AsciiStrToUpper(name)) != nullptr) return absl::OkStatus();
  std::string message = absl::StrCat(place, " is ", Quoted(name), "; it must be one of ");
  for (int i = 1; i < type.value_count(); ++i) {  // The first means "not given".
    absl::StrAppend(&message, i > 1 ? ", " : "", absl::AsciiStrToLower(type.value(i)->name()));
  }
  return absl::InvalidArgumentError(message);
}

absl::Status CheckFields(const std::string& prefix, const Struct& object, const Descriptor& type);

absl::Status CheckValue(const std::string& place, const Value& value,
                        const FieldDescriptor& field) {
  if (value.has_string_value() && field.enum_type() != nullptr) {
    return CheckEnum(place, value.string_value(), *field.enum_type());
  }
  if (value.has_struct_value() && field.message_type() != nullptr) {
    return CheckFields(place + ".", value.struct_value(), *field.message_type());
  }
  return absl::OkStatus();
}

// Protobuf's parser does not say which names would be right. It also takes one value for a list of
// one, so that a kernel of 2 would quietly pool a single axis; and it flattens lists and drops
// nulls.
absl::Status CheckFields(const std::string& prefix, const Struct& object, const Descriptor& type) {
  for (const auto& [name, value] : object.fields()) {
    const FieldDescriptor* field = type.FindFieldByName(name);
    if (field == nullptr) field = type.FindFieldByCamelcaseName(name);
    if (field == nullptr) {
      std::string message = "there is no field " + Quoted(prefix + name) + "; those there are ";
      for (int i = 0; i < type.field_count(); ++i) {
        absl::StrAppend(&message, i > 0 ? ", " : "", type.field(i)->name());
      }
      return absl::InvalidArgumentError(message);
    }
    if (!field->is_repeated() || value.has_null_value()) {
      POOLSERVE_RETURN_IF_ERROR(CheckValue(prefix + name, value, *field));
    } else if (!value.has_list_value()) {
      return absl::InvalidArgumentError(prefix + name + " must be a list, in [ and ]");
    }
    for (int i = 0; i < value.list_value().values_size(); ++i) {
      const std::string place = absl::StrCat(prefix, name, "[", i, "]");
      const Value& entry = value.list_value().values(i);
      if (entry.has_list_value() || entry.has_null_value()) {
        return absl::InvalidArgumentError(absl::StrCat(
            place, " must not be null or a list", name == "shape" ? "; -1 is a free length" : ""));
      }
      POOLSERVE_RETURN_IF_ERROR(CheckValue(place, entry, *field));
    }
  }
  return absl::OkStatus();
}

}  // namespace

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
  Struct object;
  if (const absl::Status syntax = Parse(text, object); !syntax.ok()) {
    const bool not_finite = absl::StrContains(text, "NaN") || absl::StrContains(text, "Infinity");
    return InContext(not_finite ? "bad JSON (NaN and Infinity go in quotes)" : "bad JSON", syntax);
  }
  POOLSERVE_RETURN_IF_ERROR(CheckFields("", object, *message.GetDescriptor()));
  return Parse(text, message);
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
