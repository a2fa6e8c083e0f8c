// A request to time, read from one line of a workloads file.

#ifndef POOLSERVE_TESTS_BENCH_WORKLOAD_H_
#define POOLSERVE_TESTS_BENCH_WORKLOAD_H_

#include <string>
#include <vector>

#include "engine/step.h"
#include "tests/support/host_tensor.h"

namespace poolserve::test {

struct Workload {
  std::string name;
  TensorType x;
  std::vector<Step> steps;
};

// These read JSON without protobuf, so that the benchmark builds with the engine alone. They throw
// on a field or a name that they do not know.
Workload ParseWorkload(const std::string& line);
std::vector<Workload> ReadWorkloads(const std::string& path);

// x is standard normal, or uniform for integers. The first step may name a mask or weights, which
// are ones and reach to its last grouped axis, and offsets, which cut 64 rows on average.
Inputs MakeInputs(const Workload& workload);

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_BENCH_WORKLOAD_H_
