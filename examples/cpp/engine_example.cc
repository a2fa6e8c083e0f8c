// Max-pools an image in this process, with no server and no gRPC.

#include <array>
#include <iostream>
#include <span>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/engine.h"
#include "kernels/core/status_macros.h"
#include "kernels/cpu/cpu_backend.h"

namespace ps = poolserve;

absl::Status Main() {
  std::vector<std::unique_ptr<ps::Backend>> backends;
  POOLSERVE_ASSIGN_OR_RETURN(backends.emplace_back(), ps::MakeCpuBackend());
  ps::Engine engine({.threads = 2}, std::move(backends));

  const std::array<float, 8> x = {1, 5, 3, 2, 4, 0, 7, 6};
  std::array<float, 2> y{};
  const ps::Step step{.fn = ps::Fn::kMax, .geometry = ps::Pool{.kernel = {2, 2}}};

  ps::Request request;
  POOLSERVE_ASSIGN_OR_RETURN(request.program, ps::Program::Create({{"y", {step}}}));
  request.inputs = {{"x", {{ps::DType::kFloat32, {2, 4}}, {std::as_bytes(std::span(x))}}}};
  request.destinations = {{"y", std::as_writable_bytes(std::span(y))}};
  POOLSERVE_ASSIGN_OR_RETURN(const ps::Response response, engine.Run(request));

  std::cout << ToString(response.outputs[0].type) << ": " << absl::StrJoin(y, " ") << "\n";
  return absl::OkStatus();
}

int main() {
  const absl::Status status = Main();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
