#include "formats/convert.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "formats/errors.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

// The API's enums list the engine's values in the same order, after a 0 that means "not given".
static_assert(v1::DType_MAX == kDTypes.size() && v1::Fn_MAX == kFnNames.size());

template <typename Enum>
absl::StatusOr<std::optional<Enum>> EnumFromProto(const char* field, int value, int last) {
  if (value < 0 || value > last) {
    return absl::InvalidArgumentError(
        absl::StrCat(field, " is ", value, "; it must be from 1 to ", last));
  }
  if (value == 0) return std::optional<Enum>();
  return std::optional(static_cast<Enum>(value - 1));
}

IntList ToList(const google::protobuf::RepeatedField<int64_t>& values) {
  return {values.begin(), values.end()};
}

template <typename T>
std::optional<T> If(bool given, T value) {
  return given ? std::optional(value) : std::nullopt;
}

absl::StatusOr<decltype(Step::geometry)> GeometryFromProto(const v1::Step& step) {
  switch (step.geometry_case()) {
    case v1::Step::kPool: {
      const v1::Pool& pool = step.pool();
      POOLSERVE_ASSIGN_OR_RETURN(
          const auto auto_pad,
          EnumFromProto<AutoPad>("auto_pad", pool.auto_pad(), v1::AutoPad_MAX));
      return Pool{.kernel = ToList(pool.kernel()),
                  .strides = ToList(pool.strides()),
                  .dilations = ToList(pool.dilations()),
                  .pads = ToList(pool.pads()),
                  .auto_pad = auto_pad,
                  .ceil_mode = pool.ceil_mode(),
                  .count_include_pad = pool.count_include_pad(),
                  .output_size = ToList(pool.output_size()),
                  .axes = ToList(pool.axes())};
    }
    case v1::Step::kReduce:
      return Reduce{.axes = ToList(step.reduce().axes()), .keepdims = step.reduce().keepdims()};
    case v1::Step::kSegment:
      return Segment{.axis = step.segment().axis(),
                     .offsets = step.segment().offsets(),
                     .spans = step.segment().spans(),
                     .indices = step.segment().indices()};
    case v1::Step::kNormalize: {
      const v1::Normalize& normalize = step.normalize();
      return Normalize{.axis = normalize.has_axis() ? normalize.axis() : Normalize().axis,
                       .keep_first = If(normalize.has_keep_first(), normalize.keep_first())};
    }
    case v1::Step::GEOMETRY_NOT_SET:
      break;
  }
  return absl::InvalidArgumentError(
      "the geometry is missing; give one of pool, reduce, segment and normalize");
}

absl::StatusOr<Step> StepFromProto(const v1::Step& message) {
  Step step{.mask = message.mask(),
            .weights = message.weights(),
            .skip_nan = message.skip_nan(),
            .last_index = message.last_index(),
            .fill = If(message.has_fill(), message.fill()),
            .min_count = message.min_count(),
            .p = If(message.has_p(), message.p()),
            .eps = If(message.has_eps(), message.eps()),
            .correction = message.correction()};
  POOLSERVE_ASSIGN_OR_RETURN(const auto fn, EnumFromProto<Fn>("fn", message.fn(), v1::Fn_MAX));
  if (!fn) return absl::InvalidArgumentError("fn is missing; give a function, such as max or mean");
  step.fn = *fn;
  POOLSERVE_ASSIGN_OR_RETURN(step.geometry, GeometryFromProto(message));
  POOLSERVE_ASSIGN_OR_RETURN(step.dtype,
                             EnumFromProto<DType>("dtype", message.dtype(), v1::DType_MAX));
  POOLSERVE_ASSIGN_OR_RETURN(
      step.rounding, EnumFromProto<Rounding>("rounding", message.rounding(), v1::Rounding_MAX));
  return step;
}

}  // namespace

absl::StatusOr<TensorType> TypeFromProto(const v1::Tensor& tensor) {
  POOLSERVE_ASSIGN_OR_RETURN(const auto dtype,
                             EnumFromProto<DType>("dtype", tensor.dtype(), v1::DType_MAX));
  if (!dtype) return absl::InvalidArgumentError("dtype is missing; give one, such as float32");
  TensorType type{*dtype, Shape(tensor.shape().begin(), tensor.shape().end())};
  if (tensor.has_quantization()) {
    type.quantization = {tensor.quantization().scale(), tensor.quantization().zero_point()};
  }
  return type;
}

void TypeToProto(const TensorType& type, v1::Tensor& tensor) {
  tensor.set_dtype(static_cast<v1::DType>(static_cast<int>(type.dtype) + 1));
  tensor.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
  if (type.quantization) {
    tensor.mutable_quantization()->set_scale(type.quantization->scale);
    tensor.mutable_quantization()->set_zero_point(type.quantization->zero_point);
  } else {
    tensor.clear_quantization();
  }
}

absl::StatusOr<std::shared_ptr<const Program>> ProgramFromProto(const PipelineMessages& pipelines) {
  std::vector<Pipeline> converted;
  for (const v1::Pipeline& message : pipelines) {
    Pipeline& pipeline = converted.emplace_back(Pipeline{message.name()});
    for (const v1::Step& step_message : message.steps()) {
      auto step = StepFromProto(step_message);
      if (!step.ok()) {
        return InContext(
            absl::StrCat("pipeline ", Quoted(pipeline.name), ", step ", pipeline.steps.size()),
            step.status());
      }
      pipeline.steps.push_back(*std::move(step));
    }
  }
  return Program::Create(std::move(converted));
}

absl::StatusOr<Placement> PlacementFromProto(const v1::RunRequest& request) {
  const v1::AlgorithmPolicy& policy = request.policy();
  if (!v1::AlgorithmPolicy::Mode_IsValid(policy.mode())) {
    return absl::InvalidArgumentError(
        absl::StrCat("policy.mode is ", policy.mode(), "; it must be heuristic or profile"));
  }
  if (policy.max_workspace_bytes() < 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "policy.max_workspace_bytes is ", policy.max_workspace_bytes(), "; it must be at least 0"));
  }
  Placement placement{request.device(), {.algorithm = policy.algorithm()}};
  if (policy.mode() != v1::AlgorithmPolicy::MODE_UNSPECIFIED) {
    placement.policy.profile = policy.mode() == v1::AlgorithmPolicy::PROFILE;
  }
  if (policy.has_reproducible()) placement.policy.reproducible = policy.reproducible();
  if (policy.has_max_workspace_bytes()) {
    placement.policy.max_workspace_bytes = policy.max_workspace_bytes();
  }
  return placement;
}

v1::ExplainResponse ExplanationToProto(const Explanation& explanation) {
  v1::ExplainResponse response;
  response.set_device(explanation.device);
  for (const NamedType& output : explanation.outputs) {
    v1::Tensor& tensor = *response.add_outputs();
    tensor.set_name(output.name);
    TypeToProto(output.type, tensor);
  }
  for (const Explanation::StepChoice& choice : explanation.steps) {
    v1::ExplainResponse::StepChoice& step = *response.add_steps();
    step.set_pipeline(choice.pipeline);
    step.set_step(choice.step);
    TypeToProto(choice.result, *step.mutable_result());
    step.set_algorithm(choice.algorithm);
    step.set_workspace_bytes(choice.workspace_bytes);
    for (const Explanation::Declined& candidate : choice.declined) {
      v1::ExplainResponse::Declined& declined = *step.add_declined();
      declined.set_device(candidate.device);
      declined.set_algorithm(candidate.algorithm);
      declined.set_reason(candidate.reason);
    }
  }
  return response;
}

}  // namespace poolserve
