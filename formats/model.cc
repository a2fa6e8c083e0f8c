#include "formats/model.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "formats/convert.h"
#include "formats/errors.h"
#include "formats/json.h"
#include "formats/npy.h"
#include "kernels/core/status_macros.h"
#include "poolserve/v1/model.pb.h"

namespace poolserve {
namespace {

absl::StatusOr<TensorType> DeclaredType(const v1::Tensor& input) {
  if (input.source_case() != v1::Tensor::SOURCE_NOT_SET) {
    return absl::InvalidArgumentError(R"(it takes no data; list a tensor under "constants")");
  }
  return TypeFromProto(input);
}

absl::StatusOr<HeldTensor> LoadConstant(const v1::Model::Constant& constant,
                                        const std::filesystem::path& folder) {
  if (constant.file().empty()) return absl::InvalidArgumentError("file is missing");
  POOLSERVE_ASSIGN_OR_RETURN(HeldTensor tensor, ReadNpy(folder / constant.file()));
  if (constant.has_quantization()) {
    tensor.view.type.quantization = {constant.quantization().scale(),
                                     constant.quantization().zero_point()};
  }
  return tensor;
}

// Completes `type` from the declaration, if the two agree.
bool Conform(TensorType& type, const TensorType& declared) {
  const auto agree = [](int64_t a, int64_t b) {
    return a == b || a == kUnknownLength || b == kUnknownLength;
  };
  if (type.dtype != declared.dtype || !std::ranges::equal(type.shape, declared.shape, agree)) {
    return false;
  }
  for (size_t axis = 0; axis < type.shape.size(); ++axis) {
    if (type.shape[axis] == kUnknownLength) type.shape[axis] = declared.shape[axis];
  }
  if (!type.quantization) type.quantization = declared.quantization;
  return true;
}

std::string Describe(const std::vector<NamedType>& inputs) {
  if (inputs.empty()) return "no inputs";
  return absl::StrJoin(inputs, ", ", [](std::string* out, const NamedType& input) {
    absl::StrAppend(out, Quoted(input.name), " as ", ToString(input.type));
  });
}

}  // namespace

absl::StatusOr<Model> Model::Load(const std::filesystem::path& file) {
  POOLSERVE_ASSIGN_OR_RETURN(const std::string json, ReadFile(file));
  Model model;
  model.info_.set_name(file.stem().string());
  POOLSERVE_RETURN_IF_ERROR(InContext(file, model.Parse(json, file.parent_path())));
  return model;
}

absl::Status Model::Parse(std::string_view json, const std::filesystem::path& folder) {
  v1::Model message;
  POOLSERVE_RETURN_IF_ERROR(ParseJson(json, message));
  POOLSERVE_ASSIGN_OR_RETURN(program_, ProgramFromProto(message.pipelines()));
  for (const v1::Tensor& input : message.inputs()) {
    absl::StatusOr<TensorType> type = DeclaredType(input);
    if (!type.ok()) return InContext("input " + Quoted(input.name()), type.status());
    inputs_.push_back({input.name(), *std::move(type)});
  }
  std::vector<NamedType> all_inputs = inputs_;
  for (const v1::Model::Constant& constant : message.constants()) {
    const absl::StatusOr<HeldTensor> tensor = LoadConstant(constant, folder);
    if (!tensor.ok()) return InContext("constant " + Quoted(constant.name()), tensor.status());
    constants_.push_back({constant.name(), tensor->view, tensor->owner});
    constant_owners_.push_back(tensor->owner);
    all_inputs.push_back({constant.name(), tensor->view.type});
  }
  POOLSERVE_ASSIGN_OR_RETURN(outputs_, InferOutputs(*program_, all_inputs));

  *info_.mutable_inputs() = message.inputs();
  *info_.mutable_pipelines() = message.pipelines();
  for (const NamedType& output : outputs_) {
    v1::Tensor& tensor = *info_.add_outputs();
    tensor.set_name(output.name);
    TypeToProto(output.type, tensor);
  }
  return absl::OkStatus();
}

absl::Status Model::Bind(std::vector<Input>& inputs) const {
  const auto wrong = [this](const std::string& input, const std::string& fault) {
    return absl::InvalidArgumentError(absl::StrCat("input ", Quoted(input), " is ", fault,
                                                   "; model ", Quoted(name()), " takes ",
                                                   Describe(inputs_)));
  };
  for (Input& input : inputs) {
    const auto declared = std::ranges::find(inputs_, input.name, &NamedType::name);
    if (declared == inputs_.end()) return wrong(input.name, "not declared");
    if (!Conform(input.tensor.type, declared->type)) {
      return wrong(input.name, ToString(input.tensor.type));
    }
  }
  for (const NamedType& declared : inputs_) {
    if (std::ranges::count(inputs, declared.name, &Input::name) == 0) {
      return wrong(declared.name, "missing");
    }
  }
  inputs.insert(inputs.end(), constants_.begin(), constants_.end());
  return absl::OkStatus();
}

absl::StatusOr<Models> LoadModels(const std::filesystem::path& folder) {
  std::error_code error;
  const std::filesystem::directory_iterator files(folder, error);
  if (error) return SystemError(folder, error.value());
  Models models;
  for (const std::filesystem::path& file : files) {
    const std::string name = file.stem().string();
    if (name.starts_with('.') || !absl::EqualsIgnoreCase(file.extension().string(), ".json"))
      continue;
    if (name == kAdhocModel || models.contains(name)) {
      return absl::InvalidArgumentError(
          absl::StrCat(file.string(), ": the name ", Quoted(name), " is taken; rename the file"));
    }
    POOLSERVE_ASSIGN_OR_RETURN(Model model, Model::Load(file));
    models.emplace(name, std::move(model));
  }
  return models;
}

absl::StatusOr<const Model*> FindModel(const Models& models, std::string_view name) {
  if (const auto found = models.find(name); found != models.end()) return &found->second;
  // A status travels in HTTP/2 headers, which are limited in size.
  constexpr size_t kLongestList = 500;
  std::string known;
  for (const auto& [other, model] : models) {
    absl::StrAppend(&known, known.empty() ? "" : ", ", known.size() < kLongestList ? other : "...");
    if (known.ends_with("...")) break;
  }
  return absl::NotFoundError(absl::StrCat(
      "there is no model ", Quoted(std::string(name)), "; ",
      models.empty() ? "none is loaded (--models)" : absl::StrCat("the models are ", known)));
}

}  // namespace poolserve
