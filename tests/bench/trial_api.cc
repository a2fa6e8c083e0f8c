// Lets the scripts in compare/ time the engine in their own process, on data that the peers share.

#include <exception>
#include <optional>

#include "absl/strings/str_format.h"
#include "tests/bench/trial.h"

namespace poolserve::test {
namespace {

std::optional<Trial> trial;

std::string TensorJson(const std::string& name, const TensorType& type, const void* data) {
  return absl::StrFormat(R"("%s": {"dtype": "%s", "shape": %s, "address": %d})", name,
                         Name(type.dtype), ToString(type.shape), reinterpret_cast<uintptr_t>(data));
}

std::string TrialJson() {
  std::string tensors = TensorJson("y", trial->output().type, trial->output().data.data());
  for (const Input& input : trial->request().inputs) {
    tensors += ", " + TensorJson(input.name, input.tensor.type, input.tensor.ranges[0].data());
  }
  return absl::StrFormat(R"({"algorithm": "%s", "tensors": {%s}})", trial->Algorithms(), tensors);
}

}  // namespace

// Replaces the current trial. Returns JSON that says where its tensors lie, or a plain message.
extern "C" const char* OpenTrial(const char* workload, int threads, const char* simd_target) {
  static std::string answer;
  try {
    trial.emplace(ParseWorkload(workload), TrialOptions{threads, simd_target});
    answer = TrialJson();
  } catch (const std::exception& error) {
    answer = error.what();
  }
  return answer.c_str();
}

extern "C" double TimeEngine(double seconds) {
  return MedianMicroseconds([] { trial->RunEngine(); }, seconds);
}

extern "C" double TimeStream(double seconds) {
  return MedianMicroseconds([] { trial->RunStream(); }, seconds);
}

}  // namespace poolserve::test
