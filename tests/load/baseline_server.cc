// What a user would write instead of poolserve: a synchronous gRPC server with generated messages
// and default settings, which hands each request to ONNX Runtime.
//
//   baseline_server MODEL_FOLDER --listen ADDRESS

#include <grpcpp/grpcpp.h>
#include <onnxruntime_cxx_api.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "poolserve/v1/service.grpc.pb.h"

namespace {

namespace v1 = poolserve::v1;

class Baseline final : public v1::PoolService::Service {
 public:
  explicit Baseline(const std::filesystem::path& folder) {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1);  // The benchmark gives each server one core.
    for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder)) {
      if (file.extension() == ".onnx")
        sessions_.try_emplace(file.stem(), environment_, file.c_str(), options);
    }
  }

  grpc::Status GetInfo(grpc::ServerContext* /*context*/, const v1::GetInfoRequest* /*request*/,
                       v1::GetInfoResponse* response) override {
    (*response->mutable_limits())["max-message-bytes"] = GRPC_DEFAULT_MAX_RECV_MESSAGE_LENGTH;
    return grpc::Status::OK;
  }

  grpc::Status Run(grpc::ServerContext* /*context*/, const v1::RunRequest* request,
                   v1::RunResponse* response) override {
    std::vector<const char*> names;
    std::vector<Ort::Value> inputs;
    for (const v1::Tensor& input : request->inputs()) {
      names.push_back(input.name().c_str());
      inputs.push_back(Ort::Value::CreateTensor(
          memory_, const_cast<char*>(input.data().data()), input.data().size(),
          input.shape().data(), input.shape_size(),
          input.dtype() == v1::INT64 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64
                                     : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT));
    }
    const char* output_name = "y";
    const std::vector<Ort::Value> outputs =
        sessions_.at(request->model())
            .Run(Ort::RunOptions(), names.data(), inputs.data(), inputs.size(), &output_name, 1);

    const auto info = outputs.front().GetTensorTypeAndShapeInfo();
    v1::Tensor& output = *response->add_outputs();
    output.set_name(output_name);
    output.set_dtype(v1::FLOAT32);
    for (const int64_t length : info.GetShape()) output.add_shape(length);
    output.set_data(static_cast<const char*>(outputs.front().GetTensorRawData()),
                    info.GetElementCount() * sizeof(float));
    return grpc::Status::OK;
  }

 private:
  Ort::Env environment_;
  Ort::MemoryInfo memory_ = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::map<std::string, Ort::Session> sessions_;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  Baseline service(argv[1]);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(argv[3], grpc::InsecureServerCredentials());
  builder.RegisterService(&service);
  builder.BuildAndStart()->Wait();
}
