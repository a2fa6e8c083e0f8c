// The pipelines of a request or a model, checked as far as they can be without inputs.

#ifndef POOLSERVE_ENGINE_PROGRAM_H_
#define POOLSERVE_ENGINE_PROGRAM_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/step.h"

namespace poolserve {

// Immutable: make it once and use it in any number of requests.
class Program {
 public:
  // INVALID_ARGUMENT names the step, the field and what would be right.
  static absl::StatusOr<std::shared_ptr<const Program>> Create(std::vector<Pipeline> pipelines);

  const std::vector<Pipeline>& pipelines() const { return pipelines_; }

  // Equal for programs with equal pipelines, and for no others.
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  explicit Program(std::vector<Pipeline> pipelines);

  std::vector<Pipeline> pipelines_;
  std::string fingerprint_;
};

// How messages name a step: `pipeline "y", step 0 (max)`.
std::string StepLabel(const Pipeline& pipeline, size_t step);

// How messages show a name that a user chose: in quotes, escaped, and of bounded length.
std::string Quoted(const std::string& name);

// A failure with "context: " before its message.
absl::Status InContext(const std::string& context, const absl::Status& status);

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_PROGRAM_H_
