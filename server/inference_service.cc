// inference.GRPCInferenceService: the Open Inference Protocol.

#include <algorithm>

#include "formats/errors.h"
#include "kernels/core/status_macros.h"
#include "server/inference_exchange.h"
#include "server/services.h"

namespace poolserve::server {
namespace {

using namespace inference;  // NOLINT(google-build-using-namespace): this file is that package.
using Flow = Method::Flow;
using Role = Method::Role;

constexpr const char* kPlatform = "poolserve";

void Describe(const NamedType& tensor, ModelMetadataResponse::TensorMetadata& message) {
  message.set_name(tensor.name);
  message.set_datatype(DatatypeName(tensor.type.dtype));
  message.mutable_shape()->Assign(tensor.type.shape.begin(), tensor.type.shape.end());
}

template <typename InputOrOutput>
void Describe(const NamedType& tensor, InputOrOutput& message) {
  DataType type = TYPE_INVALID;
  if (DataType_Parse(absl::StrCat("TYPE_", DatatypeName(tensor.type.dtype)), &type)) {
    message.set_data_type(type);
  }
  message.set_name(tensor.name);
  message.mutable_dims()->Assign(tensor.type.shape.begin(), tensor.type.shape.end());
}

class InferenceService {
 public:
  explicit InferenceService(State& state) : state_(state) {}

  void Infer(bool on_stream, Call& call, Incoming message) {
    Exchange::Serve(std::make_unique<InferenceExchange>(state_, call, statistics_, on_stream),
                    std::move(message));
  }

  // NOLINTBEGIN(readability-convert-member-functions-to-static): one table lists all the calls.
  absl::Status ServerLive(const Call& /*call*/, const ServerLiveRequest& /*request*/,
                          ServerLiveResponse& response) {
    response.set_live(true);
    return absl::OkStatus();
  }

  absl::Status ServerMetadata(const Call& call, const ServerMetadataRequest& /*request*/,
                              ServerMetadataResponse& response) {
    response.set_name(kPlatform);
    response.set_version(POOLSERVE_VERSION);
    for (const char* name : {"model_configuration", "parameters", "statistics"})
      response.add_extensions(name);
    if (call.offers_shared_memory) response.add_extensions("system_shared_memory");
    return absl::OkStatus();
  }

  absl::Status CudaUnregister(const Call& /*call*/,
                              const CudaSharedMemoryUnregisterRequest& /*request*/,
                              CudaSharedMemoryUnregisterResponse& /*response*/) {
    return absl::OkStatus();
  }
  // NOLINTEND(readability-convert-member-functions-to-static)

  absl::Status ServerReady(const Call& /*call*/, const ServerReadyRequest& /*request*/,
                           ServerReadyResponse& response) {
    response.set_ready(state_.ready);
    return absl::OkStatus();
  }

  absl::Status ModelReady(const Call& /*call*/, const ModelReadyRequest& request,
                          ModelReadyResponse& response) {
    response.set_ready(state_.ready && Find(request).ok());
    return absl::OkStatus();
  }

  absl::Status ModelMetadata(const Call& /*call*/, const ModelMetadataRequest& request,
                             ModelMetadataResponse& response) {
    POOLSERVE_ASSIGN_OR_RETURN(const Model* model, Find(request));
    response.set_name(request.name());
    response.add_versions(kModelVersion);
    response.set_platform(kPlatform);
    if (model == nullptr) return absl::OkStatus();
    for (const NamedType& input : model->inputs()) Describe(input, *response.add_inputs());
    for (const NamedType& output : model->outputs()) Describe(output, *response.add_outputs());
    return absl::OkStatus();
  }

  absl::Status GetConfig(const Call& /*call*/, const ModelConfigRequest& request,
                         ModelConfigResponse& response) {
    POOLSERVE_ASSIGN_OR_RETURN(const Model* model, Find(request));
    ModelConfig& config = *response.mutable_config();
    config.set_name(request.name());
    config.set_platform(kPlatform);
    if (model == nullptr) return absl::OkStatus();
    for (const NamedType& input : model->inputs()) Describe(input, *config.add_input());
    for (const NamedType& output : model->outputs()) Describe(output, *config.add_output());
    return absl::OkStatus();
  }

  absl::Status GetStatistics(const Call& /*call*/, const ModelStatisticsRequest& request,
                             ModelStatisticsResponse& response) {
    if (request.name().empty()) {
      *response.add_model_stats() = statistics_.Of(kAdhocModel);
      for (const auto& [name, model] : state_.models)
        *response.add_model_stats() = statistics_.Of(name);
    } else {
      POOLSERVE_RETURN_IF_ERROR(Find(request).status());
      *response.add_model_stats() = statistics_.Of(request.name());
    }
    return absl::OkStatus();
  }

  absl::Status RegionStatus(const Call& call, const SystemSharedMemoryStatusRequest& request,
                            SystemSharedMemoryStatusResponse& response) {
    POOLSERVE_ASSIGN_OR_RETURN(const auto regions, OwnRegions(call, request.name()));
    if (regions.empty() && !request.name().empty()) {
      return absl::NotFoundError("no region " + Quoted(request.name()) + " is registered");
    }
    for (const RegionSpec& region : regions) {
      auto& status = (*response.mutable_regions())[region.name];
      status.set_name(region.name);
      status.set_key(region.key);
      status.set_offset(region.offset);
      status.set_byte_size(region.byte_size);
    }
    return absl::OkStatus();
  }

  absl::Status Register(const Call& call, const SystemSharedMemoryRegisterRequest& request,
                        SystemSharedMemoryRegisterResponse& /*response*/) {
    POOLSERVE_RETURN_IF_ERROR(CheckSharedMemoryOffered(call.offers_shared_memory));
    // A value past int64 turns negative, which the store refuses.
    return state_.regions.Register({request.name(), request.key(),
                                    static_cast<int64_t>(request.offset()),
                                    static_cast<int64_t>(request.byte_size()),
                                    /*from_inference_protocol=*/true});
  }

  // As in Triton, a name that is not registered is no error.
  absl::Status Unregister(const Call& call, const SystemSharedMemoryUnregisterRequest& request,
                          SystemSharedMemoryUnregisterResponse& /*response*/) {
    POOLSERVE_ASSIGN_OR_RETURN(const auto regions, OwnRegions(call, request.name()));
    for (const RegionSpec& region : regions) state_.regions.Unregister(region.name).IgnoreError();
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<const Model*> Find(const auto& request) const {
    return FindVersionedModel(state_.models, request.name(), request.version());
  }

  // An empty name stands for all.
  absl::StatusOr<std::vector<RegionSpec>> OwnRegions(const Call& call,
                                                     const std::string& name) const {
    POOLSERVE_RETURN_IF_ERROR(CheckSharedMemoryOffered(call.offers_shared_memory));
    std::vector<RegionSpec> regions = state_.regions.List();
    std::erase_if(regions, [&](const RegionSpec& region) {
      return !region.from_inference_protocol || (!name.empty() && region.name != name);
    });
    return regions;
  }

  State& state_;
  Statistics statistics_;
};

}  // namespace

void AddInferenceService(State& state, Methods& methods) {
  const std::string prefix = "/inference.GRPCInferenceService/";
  const auto service = std::make_shared<InferenceService>(state);
  methods[prefix + "ModelInfer"] = {Flow::kUnary, Role::kRun,
                                    std::bind_front(&InferenceService::Infer, service, false)};
  methods[prefix + "ModelStreamInfer"] = {Flow::kOrderedStream, Role::kRun,
                                          std::bind_front(&InferenceService::Infer, service, true)};

  const auto add = [&](const char* name, auto member) {
    methods[prefix + name] = {
        Flow::kUnary, Role::kControl,
        Immediate(state.options.limits.max_description_bytes, service, member)};
  };
  add("ServerLive", &InferenceService::ServerLive);
  add("ServerReady", &InferenceService::ServerReady);
  add("ModelReady", &InferenceService::ModelReady);
  add("ServerMetadata", &InferenceService::ServerMetadata);
  add("ModelMetadata", &InferenceService::ModelMetadata);
  add("ModelConfig", &InferenceService::GetConfig);
  add("ModelStatistics", &InferenceService::GetStatistics);
  add("SystemSharedMemoryStatus", &InferenceService::RegionStatus);
  add("SystemSharedMemoryRegister", &InferenceService::Register);
  add("SystemSharedMemoryUnregister", &InferenceService::Unregister);
  add("CudaSharedMemoryUnregister", &InferenceService::CudaUnregister);
}

}  // namespace poolserve::server
