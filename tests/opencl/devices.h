// Engines on the first OpenCL device, which is a GPU if the machine has one.

#ifndef POOLSERVE_TESTS_OPENCL_DEVICES_H_
#define POOLSERVE_TESTS_OPENCL_DEVICES_H_

#include <memory>
#include <string>

#include "kernels/opencl/opencl_backend.h"
#include "tests/support/engine_check.h"

namespace poolserve::test {

// The user's cache, and warnings on standard error.
OpenClOptions TestOptions();

// Throws if there is no device.
std::unique_ptr<Backend> MakeDevice(const OpenClOptions& options = TestOptions());

// Shared by the tests, since opening a device is slow. The first runs only the general programs.
const std::shared_ptr<Engine>& GeneralEngine();
const std::shared_ptr<Engine>& SpecializedEngine();

// Runs one algorithm, or the heuristic's choice. The inputs are resident, so that each lies in a
// buffer of exactly its size, where a simulator can see a read past its end.
absl::StatusOr<HostTensor> RunWith(Engine& engine, const Case& test_case,
                                   const std::string& algorithm);

// One step on random values.
Case OnRandomData(DType dtype, const Shape& shape, const Step& step);

// What the oracle has against a result for a case of one step, or nothing.
std::string Disagreement(const Case& test_case, const absl::StatusOr<HostTensor>& got);

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_OPENCL_DEVICES_H_
