// Max-pools an image on the server whose address is the first argument.

#include <array>
#include <iostream>
#include <span>
#include <vector>

#include "absl/strings/str_join.h"
#include "clients/cpp/client.h"
#include "formats/json.h"
#include "kernels/core/status_macros.h"

namespace ps = poolserve;

absl::Status Main(const char* address) {
  POOLSERVE_ASSIGN_OR_RETURN(const auto client, ps::client::Client::Create(address));

  const std::array<float, 8> x = {1, 5, 3, 2, 4, 0, 7, 6};
  const ps::TensorView view{{ps::DType::kFloat32, {2, 4}}, {std::as_bytes(std::span(x))}};
  POOLSERVE_ASSIGN_OR_RETURN(const auto steps,
                             ps::ParseSteps(R"([{"fn": "max", "pool": {"kernel": [2, 2]}}])"));

  ps::client::Request request;
  request.AddInput("x", ps::HeldTensor{view}).AddPipeline(steps);
  POOLSERVE_ASSIGN_OR_RETURN(const auto response, client.Run(request));

  const ps::TensorView& output = response.outputs[0].view;
  std::vector<float> y(ps::ElementCount(output.type.shape));
  ps::Gather(output.ranges, y.data());
  std::cout << ToString(output.type) << ": " << absl::StrJoin(y, " ") << "\n";
  return absl::OkStatus();
}

int main(int argc, char** argv) {
  const absl::Status status = Main(argc > 1 ? argv[1] : "localhost:8001");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
