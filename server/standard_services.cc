// Health and reflection.

#include <algorithm>
#include <set>

#include "formats/errors.h"
#include "google/protobuf/descriptor.pb.h"
#include "grpc/health/v1/health.pb.h"
#include "grpc/reflection/v1/reflection.pb.h"
#include "server/services.h"

namespace poolserve::server {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;
using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;

// Anyone may send a health check, so it gets little room.
constexpr int64_t kLongestHealthRequest = 1024;

Method::Handler HealthHandler(const State& state, bool watch) {
  return Immediate<HealthCheckRequest, HealthCheckResponse>(
      kLongestHealthRequest, [&state, watch](const Call&, const auto& request, auto& response) {
        if (request.service().empty() ||
            std::ranges::count(kServiceNames, request.service()) != 0) {
          response.set_status(state.ready ? HealthCheckResponse::SERVING
                                          : HealthCheckResponse::NOT_SERVING);
        } else if (watch) {
          response.set_status(HealthCheckResponse::SERVICE_UNKNOWN);
        } else {
          return absl::NotFoundError("there is no service " + Quoted(request.service()));
        }
        return absl::OkStatus();
      });
}

void AddWithImports(const FileDescriptor& file, std::set<const FileDescriptor*>& added,
                    ServerReflectionResponse& response) {
  if (!added.insert(&file).second) return;
  google::protobuf::FileDescriptorProto message;
  file.CopyTo(&message);
  file.CopyJsonNameTo(&message);
  response.mutable_file_descriptor_response()->add_file_descriptor_proto(
      message.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i)
    AddWithImports(*file.dependency(i), added, response);
}

absl::Status Reflect(const Call& /*call*/, const ServerReflectionRequest& request,
                     ServerReflectionResponse& response) {
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  const FileDescriptor* file = nullptr;
  if (request.has_file_by_filename()) file = pool.FindFileByName(request.file_by_filename());
  if (request.has_file_containing_symbol()) {
    file = pool.FindFileContainingSymbol(request.file_containing_symbol());
  }

  if (file != nullptr) {
    std::set<const FileDescriptor*> added;
    AddWithImports(*file, added, response);
  } else if (request.has_list_services()) {
    for (const char* name : kServiceNames) {
      response.mutable_list_services_response()->add_service()->set_name(name);
    }
  } else if (pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else {
    response.mutable_error_response()->set_error_code(
        static_cast<int>(absl::StatusCode::kNotFound));
    response.mutable_error_response()->set_error_message(
        "there is no such file, symbol or extension");
  }
  return absl::OkStatus();
}

}  // namespace

void AddHealthService(State& state, Methods& methods) {
  methods["/grpc.health.v1.Health/Check"] = {Method::Flow::kUnary, Method::Role::kHealth,
                                             HealthHandler(state, false)};
  methods["/grpc.health.v1.Health/Watch"] = {Method::Flow::kWatch, Method::Role::kHealth,
                                             HealthHandler(state, true)};
}

void AddReflectionService(State& state, Methods& methods) {
  for (const char* version : {"v1", "v1alpha"}) {
    methods[absl::StrCat("/grpc.reflection.", version, ".ServerReflection/ServerReflectionInfo")] =
        {Method::Flow::kOrderedStream, Method::Role::kControl,
         Immediate<ServerReflectionRequest, ServerReflectionResponse>(
             state.options.limits.max_description_bytes, Reflect)};
  }
}

}  // namespace poolserve::server
