// Models: pipelines, declared inputs and constants, loaded from a folder of JSON files.

#ifndef POOLSERVE_FORMATS_MODEL_H_
#define POOLSERVE_FORMATS_MODEL_H_

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/request.h"
#include "poolserve/v1/service.pb.h"

namespace poolserve {

// The Open Inference Protocol's name for a request that brings its own steps. No file may take it.
inline constexpr const char* kAdhocModel = "adhoc";

class Model {
 public:
  // Errors name the file.
  static absl::StatusOr<Model> Load(const std::filesystem::path& file);

  // Checks a request's inputs against the declared ones, and adds the constants, which stay valid
  // as long as the model. A length of kUnknownLength takes the declared one.
  absl::Status Bind(std::vector<Input>& inputs) const;

  const std::string& name() const { return info_.name(); }
  const std::shared_ptr<const Program>& program() const { return program_; }
  const std::vector<NamedType>& inputs() const { return inputs_; }
  const std::vector<NamedType>& outputs() const { return outputs_; }
  const v1::GetInfoResponse::ModelInfo& info() const { return info_; }

 private:
  absl::Status Parse(std::string_view json, const std::filesystem::path& folder);

  std::shared_ptr<const Program> program_;
  std::vector<NamedType> inputs_;
  std::vector<NamedType> outputs_;
  std::vector<Input> constants_;
  std::vector<std::shared_ptr<const void>> constant_owners_;
  v1::GetInfoResponse::ModelInfo info_;
};

using Models = std::map<std::string, Model, std::less<>>;

// Loads each NAME.json of a folder, but for hidden files.
absl::StatusOr<Models> LoadModels(const std::filesystem::path& folder);

// NOT_FOUND lists the models that there are.
absl::StatusOr<const Model*> FindModel(const Models& models, std::string_view name);

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_MODEL_H_
