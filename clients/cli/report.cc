#include "clients/cli/report.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "formats/json.h"

namespace poolserve::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t kShownValues = 64;

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <typename T>
T Load(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

float FromFloat16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t rest = (bits & 0x7FFFU) << 13;
  if ((bits & 0x7C00) == 0x7C00) return std::bit_cast<float>(sign | 0x7F800000 | rest);
  return std::bit_cast<float>(sign | rest) * 0x1p112F;
}

// With the fewest digits that tell it from other values of its type. JSON has no other way to write
// NaN and the infinities than as protobuf's strings.
template <typename T>
Json FloatValue(T value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  std::array<char, 32> digits{};
  const char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr;
  double shortest = 0;
  std::from_chars(digits.data(), end, shortest);
  return shortest;
}

Json Value(DType dtype, const std::byte* bytes) {
  switch (dtype) {
    case DType::kBool:
      return Load<uint8_t>(bytes) != 0;
    case DType::kInt8:
      return Load<int8_t>(bytes);
    case DType::kUint8:
      return Load<uint8_t>(bytes);
    case DType::kInt16:
      return Load<int16_t>(bytes);
    case DType::kUint16:
      return Load<uint16_t>(bytes);
    case DType::kInt32:
      return Load<int32_t>(bytes);
    case DType::kInt64:
      return Load<int64_t>(bytes);
    case DType::kFloat16:
      return FloatValue(FromFloat16(Load<uint16_t>(bytes)));
    case DType::kBfloat16:
      return FloatValue(std::bit_cast<float>(uint32_t{Load<uint16_t>(bytes)} << 16));
    case DType::kFloat32:
      return FloatValue(Load<float>(bytes));
    case DType::kFloat64:
      break;
  }
  return FloatValue(Load<double>(bytes));
}

// The first `count`, in row-major order.
Json Values(const TensorView& tensor, int64_t count) {
  std::vector<std::byte> bytes(TotalSize(tensor.ranges));
  Gather(tensor.ranges, bytes.data());
  Json values = Json::array();
  for (int64_t i = 0; i < count; ++i) {
    values.push_back(Value(tensor.type.dtype, &bytes[i * SizeOf(tensor.type.dtype)]));
  }
  return values;
}

std::string ValuesText(const TensorView& tensor) {
  const int64_t count = ElementCount(tensor.type.shape);
  const int64_t row = tensor.type.shape.empty() ? 1 : tensor.type.shape.back();
  std::string text;
  int64_t position = 0;
  for (const Json& value : Values(tensor, std::min(count, kShownValues))) {
    absl::StrAppend(&text, position++ % row == 0 ? "\n  " : " ",
                    value.is_string() ? value.get<std::string>() : value.dump());
  }
  if (count > kShownValues) absl::StrAppend(&text, " ... (-o or --json gives all ", count, ")");
  return text;
}

Json OutputJson(const TensorView& tensor, const std::string* file) {
  const TensorType& type = tensor.type;
  Json output = {{"dtype", Name(type.dtype)}, {"shape", type.shape}};
  if (type.quantization) {
    output["scale"] = FloatValue(type.quantization->scale);
    output["zero_point"] = type.quantization->zero_point;
  }
  if (file != nullptr) {
    output["file"] = *file;
  } else {
    output["values"] = Values(tensor, ElementCount(type.shape));
  }
  return output;
}

std::string TypeText(const v1::Tensor& tensor) {
  const auto length = [](std::string* text, int64_t n) {
    absl::StrAppend(text, n == kUnknownLength ? "?" : absl::StrCat(n));
  };
  return absl::StrCat(absl::AsciiStrToLower(v1::DType_Name(tensor.dtype())), "[",
                      absl::StrJoin(tensor.shape(), ", ", length), "]");
}

std::string TensorsText(const google::protobuf::RepeatedPtrField<v1::Tensor>& tensors) {
  return absl::StrJoin(tensors, ", ", [](std::string* text, const v1::Tensor& tensor) {
    absl::StrAppend(text, tensor.name(), " ", TypeText(tensor));
  });
}

}  // namespace

std::string Report(const client::Response& response, std::span<const std::string> files,
                   bool json) {
  const v1::RunResponse& message = response.message;
  Json outputs = Json::object();
  std::string text;
  for (int i = 0; i < message.outputs_size(); ++i) {
    const std::string& name = message.outputs(i).name();
    const TensorView& tensor = response.outputs[i].view;
    const std::string* file = files.empty() ? nullptr : &files[i];
    if (json) {
      outputs[name] = OutputJson(tensor, file);
      continue;
    }
    absl::StrAppend(&text, name, " ", ToString(tensor.type));
    if (const auto& quantization = tensor.type.quantization) {
      absl::StrAppend(&text, ", scale ", quantization->scale, ", zero point ",
                      quantization->zero_point);
    }
    absl::StrAppend(&text, file != nullptr ? " -> " + *file : ValuesText(tensor), "\n");
  }
  if (!json) return text;
  return Dump({{"outputs", std::move(outputs)},
               {"device", message.device()},
               {"batch_size", message.batch_size()},
               {"queue_seconds", message.queue_seconds()},
               {"compute_seconds", message.compute_seconds()}});
}

std::string Report(const v1::ExplainResponse& explanation, bool json) {
  if (json) return ToJson(explanation);
  std::string text = absl::StrCat("outputs: ", TensorsText(explanation.outputs()), "\n");
  if (!explanation.device().empty()) absl::StrAppend(&text, "device: ", explanation.device(), "\n");
  for (const auto& step : explanation.steps()) {
    absl::StrAppend(&text, step.pipeline(), ", step ", step.step(), ": ", TypeText(step.result()));
    absl::StrAppend(&text, step.algorithm().empty()
                               ? ", by an algorithm that depends on lengths not yet known\n"
                               : absl::StrCat(", by ", step.algorithm(), ", with ",
                                              step.workspace_bytes(), " bytes of workspace\n"));
    for (const auto& declined : step.declined()) {
      absl::StrAppend(&text, "  not ", declined.device(), declined.algorithm().empty() ? "" : " ",
                      declined.algorithm(), ": ", declined.reason(), "\n");
    }
  }
  return text;
}

std::string Report(const v1::GetInfoResponse& info, bool json) {
  if (json) return ToJson(info);
  std::string text =
      absl::StrFormat("version: %s\nthreads: %d\nshared memory: %s\ndevices:\n", info.version(),
                      info.threads(), info.shared_memory() ? "offered" : "not on this address");
  for (const auto& device : info.devices()) {
    absl::StrAppend(&text, "  ", device.name(), ": ", device.description(),
                    "\n    algorithms: ", absl::StrJoin(device.algorithms(), ", "), "\n");
  }
  text += "limits:\n";
  for (const auto& [flag, value] :
       std::map<std::string, int64_t>(info.limits().begin(), info.limits().end())) {
    absl::StrAppendFormat(&text, "  %-24s %d\n", flag, value);
  }
  text += info.models().empty() ? "models: none\n" : "models:\n";
  for (const auto& model : info.models()) {
    absl::StrAppend(&text, "  ", model.name(), ": ", TensorsText(model.inputs()), " -> ",
                    TensorsText(model.outputs()), "\n");
  }
  return text;
}

std::string Report(const client::LoadReport& load, bool json) {
  if (json) {
    return Dump({{"completed", load.completed},
                 {"failed", load.failed},
                 {"elapsed_seconds", load.elapsed.count()},
                 {"requests_per_second", load.requests_per_second},
                 {"p50_seconds", load.p50.count()},
                 {"p90_seconds", load.p90.count()},
                 {"p99_seconds", load.p99.count()},
                 {"max_seconds", load.max.count()}});
  }
  return absl::StrFormat(
      "%.1f requests/s: %d completed and %d failed in %.2f s\n"
      "latency in ms: p50 %.3f, p90 %.3f, p99 %.3f, max %.3f\n",
      load.requests_per_second, load.completed, load.failed, load.elapsed.count(),
      1e3 * load.p50.count(), 1e3 * load.p90.count(), 1e3 * load.p99.count(),
      1e3 * load.max.count());
}

std::string Report(const std::string& key, const std::string& value, bool json) {
  return json ? Dump({{key, value}}) : value + "\n";
}

}  // namespace poolserve::cli
