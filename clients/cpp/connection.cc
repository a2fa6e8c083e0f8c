#include "clients/cpp/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <array>
#include <limits>

#include "absl/strings/ascii.h"
#include "formats/convert.h"
#include "formats/json.h"
#include "formats/wire.h"
#include "kernels/core/status_macros.h"

namespace poolserve::client {
namespace {

absl::StatusOr<std::string> ReadPem(const std::string& path) {
  if (path.empty()) return path;
  POOLSERVE_ASSIGN_OR_RETURN(std::string pem, ReadFile(path));
  if (pem.find("-----BEGIN ") == std::string::npos) {
    return absl::InvalidArgumentError(path + ": it is not a PEM file");
  }
  return pem;
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> Credentials(const Options& options) {
  if (options.cert_file.empty() != options.key_file.empty()) {
    return absl::InvalidArgumentError("a client certificate and its key must be given together");
  }
  if (!options.tls && options.ca_file.empty() && options.cert_file.empty()) {
    return grpc::InsecureChannelCredentials();
  }
  grpc::SslCredentialsOptions tls;
  POOLSERVE_ASSIGN_OR_RETURN(tls.pem_root_certs, ReadPem(options.ca_file));
  POOLSERVE_ASSIGN_OR_RETURN(tls.pem_cert_chain, ReadPem(options.cert_file));
  POOLSERVE_ASSIGN_OR_RETURN(tls.pem_private_key, ReadPem(options.key_file));
  return grpc::SslCredentials(tls);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Connection>> Connection::Create(const std::string& address,
                                                               const Options& options) {
  if (!std::ranges::all_of(options.token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("the token must be printable ASCII, without spaces");
  }
  POOLSERVE_ASSIGN_OR_RETURN(const auto credentials, Credentials(options));
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20);
  // Each Client has a connection of its own, as users who make several expect.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A plain HOST:PORT stays with one server, which is what resident tensors need.
  if (address.starts_with("dns:/") || address.starts_with("ipv4:") ||
      address.starts_with("ipv6:")) {
    arguments.SetLoadBalancingPolicyName("round_robin");
  }
  auto connection = std::make_shared<Connection>();
  connection->channel = grpc::CreateCustomChannel(address, credentials, arguments);
  connection->options = options;
  return connection;
}

void Connection::Prepare(grpc::ClientContext& context, bool stream) const {
  if (!options.token.empty()) context.AddMetadata("authorization", "Bearer " + options.token);
  // A longer timeout could overflow the clock, and is as good as none.
  if (options.timeout && !stream && *options.timeout < std::chrono::years(1)) {
    using Clock = std::chrono::system_clock;
    context.set_deadline(Clock::now() +
                         std::chrono::duration_cast<Clock::duration>(*options.timeout));
  }
}

Loan::~Loan() {
  token_.reset();
  if (returned_.valid()) returned_.wait();
}

const std::shared_ptr<const void>& Loan::OwnerOf(const HeldTensor& tensor) {
  if (tensor.owner) return tensor.owner;
  if (!token_) {
    // A promise that is destroyed makes its future ready.
    const auto promise = std::make_shared<std::promise<void>>();
    returned_ = promise->get_future();
    token_ = promise;
  }
  return token_;
}

MessageWriter EncodeRequest(const Request& request, Loan& loan) {
  v1::RunRequest message = request.message();
  google::protobuf::RepeatedPtrField<v1::Tensor> inputs;
  inputs.Swap(message.mutable_inputs());
  MessageWriter writer(message);
  for (int i = 0; i < inputs.size(); ++i) {
    const bool is_inline = inputs[i].has_data() && i < std::ssize(request.payloads());
    if (is_inline) inputs[i].clear_data();
    MessageWriter input(inputs[i]);
    if (is_inline) {
      const HeldTensor& payload = request.payloads()[i];
      input.AddBytes(v1::Tensor::kDataFieldNumber, payload.view.ranges, loan.OwnerOf(payload));
    }
    writer.AddMessage(v1::RunRequest::kInputsFieldNumber, input);
  }
  return writer;
}

absl::StatusOr<Response> DecodeResponse(grpc::ByteBuffer& buffer) {
  constexpr FieldPath kData{v1::RunResponse::kOutputsFieldNumber, v1::Tensor::kDataFieldNumber};
  const auto bytes = std::make_shared<ReceivedBytes>(buffer);
  Response response;
  POOLSERVE_ASSIGN_OR_RETURN(
      const Payloads payloads,
      ParseAround(bytes->ranges(), {&kData, 1}, std::numeric_limits<int>::max(), response.message));
  for (int i = 0; i < response.message.outputs_size(); ++i) {
    const v1::Tensor& output = response.message.outputs(i);
    POOLSERVE_ASSIGN_OR_RETURN(TensorType type, TypeFromProto(output));
    POOLSERVE_ASSIGN_OR_RETURN(const int64_t size, CheckedByteSize(type));
    ByteRanges ranges = LastPayload(payloads, kData, i);
    if (!output.has_shared() && TotalSize(ranges) != size) {
      return absl::DataLossError("the server sent an output whose size does not fit its shape");
    }
    response.outputs.push_back({{std::move(type), std::move(ranges)}, bytes});
  }
  return response;
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace poolserve::client
