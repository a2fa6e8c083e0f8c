// The cases of tests/e2e/cases.jsonl, with each algorithm forced in turn. It needs no Python.

#include <algorithm>
#include <fstream>

#include "formats/convert.h"
#include "formats/json.h"
#include "gtest/gtest.h"
#include "kernels/core/status_macros.h"
#include "nlohmann/json.hpp"
#include "tests/opencl/devices.h"
#include "tests/support/oracle.h"

namespace poolserve::test {
namespace {

using Json = nlohmann::json;

// Strings spell NaN and the infinities, and a lone value fills the shape.
HostTensor ParseTensor(const Json& json) {
  const auto* info = std::ranges::find(kDTypes, json["dtype"].get<std::string>(), &DTypeInfo::name);
  std::vector<Real> values;
  for (const Json& value : json["values"]) {
    values.push_back(std::stold(value.is_string() ? value.get<std::string>() : value.dump()));
  }
  return HostTensor::Of(info->dtype, json["shape"].get<Shape>(), values);
}

Expected Near(const HostTensor& want) {
  const DType dtype = want.type.dtype;
  const Real tolerance = IsFloat(dtype) ? std::max(std::exp2(-MantissaBits(dtype)), 4e-6) : 0;
  Expected expected{want.type};
  for (int64_t i = 0; i < want.size(); ++i) {
    expected.elements.push_back(Answer::Near(want.Get(i), tolerance * std::abs(want.Get(i))));
  }
  return expected;
}

absl::StatusOr<Case> ParseCase(const Json& json) {
  v1::RunRequest message;
  POOLSERVE_ASSIGN_OR_RETURN(*message.add_pipelines(), ParseSteps(json["steps"].dump()));
  POOLSERVE_ASSIGN_OR_RETURN(const auto program, ProgramFromProto(message.pipelines()));
  Case test_case{program->pipelines()[0].steps};
  for (const auto& [name, tensor] : json["inputs"].items()) {
    test_case.inputs[name] = ParseTensor(tensor);
  }
  return test_case;
}

TEST(Conformance, HoldsWithEveryAlgorithm) {
  Engine& engine = *GeneralEngine();
  std::vector<std::string> algorithms = {""};
  for (const Algorithm& algorithm : engine.backends()[0]->algorithms()) {
    algorithms.push_back(algorithm.name);
  }
  std::map<std::string, int> passed;
  std::ifstream file("cases.jsonl");
  for (std::string line; std::getline(file, line);) {
    const Json json = Json::parse(line);
    const std::string dtype = json["inputs"]["x"]["dtype"];
    if (dtype == "int32" || dtype.ends_with("64")) continue;
    const absl::StatusOr<Case> test_case = ParseCase(json);
    for (const std::string& algorithm : algorithms) {
      SCOPED_TRACE(json["name"].get<std::string>() + ", algorithm " + algorithm);
      const auto got = test_case.ok() ? RunWith(engine, *test_case, algorithm) : test_case.status();
      if (absl::IsFailedPrecondition(got.status()) && !algorithm.empty()) continue;
      EXPECT_EQ(absl::StatusCodeToString(got.status().code()), json.value("error", "OK"));
      if (!got.ok()) continue;
      EXPECT_EQ(Mismatch(Near(ParseTensor(json["expect"])), *got), "");
      ++passed[algorithm];
    }
  }
  for (const std::string& algorithm : algorithms) EXPECT_GE(passed[algorithm], 15) << algorithm;
  EXPECT_EQ(engine.device_stats(0).failures, 0);
}

}  // namespace
}  // namespace poolserve::test
