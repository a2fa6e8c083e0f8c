// Between the API's messages and the engine's types.

#ifndef POOLSERVE_FORMATS_CONVERT_H_
#define POOLSERVE_FORMATS_CONVERT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "engine/request.h"
#include "poolserve/v1/service.pb.h"

namespace poolserve {

using PipelineMessages = google::protobuf::RepeatedPtrField<v1::Pipeline>;

// Checks the dtype alone; CheckedByteSize checks the rest.
absl::StatusOr<TensorType> TypeFromProto(const v1::Tensor& tensor);
// Sets the dtype, shape and quantization.
void TypeToProto(const TensorType& type, v1::Tensor& tensor);

absl::StatusOr<std::shared_ptr<const Program>> ProgramFromProto(const PipelineMessages& pipelines);
absl::StatusOr<Placement> PlacementFromProto(const v1::RunRequest& request);

v1::ExplainResponse ExplanationToProto(const Explanation& explanation);

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_CONVERT_H_
