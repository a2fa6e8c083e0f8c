#include "tests/opencl/devices.h"

#include <iostream>
#include <stdexcept>

#include "kernels/core/cache_folder.h"
#include "kernels/core/status_macros.h"
#include "tests/support/oracle.h"
#include "tests/support/random_data.h"

namespace poolserve::test {

OpenClOptions TestOptions() {
  return {.cache_root = DefaultCacheRoot(), .log = [](const LogLine& line) {
            std::cerr << line.event << ": " << line.subject << ": " << line.detail << "\n";
          }};
}

std::unique_ptr<Backend> MakeDevice(const OpenClOptions& options) {
  std::vector<std::unique_ptr<Backend>> backends = MakeOpenClBackends(options);
  if (backends.empty()) throw std::runtime_error("there is no OpenCL device");
  return std::move(backends[0]);
}

namespace {

std::shared_ptr<Engine> MakeDeviceEngine(int specialized_programs) {
  OpenClOptions options = TestOptions();
  options.max_specialized_programs = specialized_programs;
  options.specialize_at_once = true;
  return MakeEngine(MakeDevice(options));
}

}  // namespace

// Never destroyed: at exit, a driver may be gone before they are.
const std::shared_ptr<Engine>& GeneralEngine() {
  static const auto* const engine = new std::shared_ptr(MakeDeviceEngine(0));
  return *engine;
}

const std::shared_ptr<Engine>& SpecializedEngine() {
  static const auto* const engine = new std::shared_ptr(MakeDeviceEngine(INT32_MAX));
  return *engine;
}

absl::StatusOr<HostTensor> RunWith(Engine& engine, const Case& test_case,
                                   const std::string& algorithm) {
  POOLSERVE_ASSIGN_OR_RETURN(Request request, MakeRequest(test_case));
  request.placement = {"opencl", {.algorithm = algorithm}};
  std::vector<std::shared_ptr<const void>> owners;
  for (Input& input : request.inputs) input.owner = owners.emplace_back(std::make_shared<char>());
  POOLSERVE_ASSIGN_OR_RETURN(const Response response, engine.Run(request));
  return Copy(response.outputs.at(0));
}

Case OnRandomData(DType dtype, const Shape& shape, const Step& step) {
  Random random(ElementCount(shape));
  HostTensor x = HostTensor::Zeros({dtype, shape});
  for (int64_t i = 0, size = x.size(); i < size; ++i) {
    x.Set(i, IsFloat(dtype) ? Real{random.Normal()} : random.Between(-128, 127));
  }
  return {{step}, {{"x", std::move(x)}}};
}

std::string Disagreement(const Case& test_case, const absl::StatusOr<HostTensor>& got) {
  if (!got.ok()) return got.status().ToString();
  return Mismatch(
      Evaluate(test_case.steps.at(0), test_case.inputs.at("x"), test_case.inputs).value(), *got);
}

}  // namespace poolserve::test
