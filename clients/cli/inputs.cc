#include "clients/cli/inputs.h"

#include <cstring>
#include <filesystem>
#include <memory>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "formats/npy.h"
#include "kernels/core/status_macros.h"

namespace poolserve::cli {
namespace {

absl::StatusOr<TensorType> ParseType(DType dtype, const std::string& source) {
  TensorType type{dtype};
  const std::string lengths = source.substr(source.find(':') + 1);
  for (const absl::string_view length : absl::StrSplit(lengths, ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(length, &type.shape.emplace_back())) {
      return absl::InvalidArgumentError(
          absl::StrCat("\"", source, "\" is not a type; write one as float32:8,128,768"));
    }
  }
  return type;
}

// Floats have a random sign and a magnitude in [1, 2); integers are in [0, 128).
uint64_t RandomElement(DType dtype, uint64_t random) {
  switch (dtype) {
    case DType::kBool:
      return random & 1;
    case DType::kFloat16:
      return (random & 0x83FF) | 0x3C00;
    case DType::kBfloat16:
      return (random & 0x807F) | 0x3F80;
    case DType::kFloat32:
      return (random & 0x807FFFFF) | 0x3F800000;
    case DType::kFloat64:
      return (random & 0x800FFFFFFFFFFFFF) | 0x3FF0000000000000;
    default:
      return random & 0x7F;
  }
}

// Inputs other than x are all ones, so that a mask lets everything through.
absl::StatusOr<HeldTensor> MakeUp(const TensorType& type, bool is_x) {
  POOLSERVE_ASSIGN_OR_RETURN(const int64_t size, CheckedByteSize(type));
  auto bytes = std::make_shared<std::vector<std::byte>>(size);
  const uint64_t one = RandomElement(type.dtype, IsFloat(type.dtype) ? 0 : 1);
  std::mt19937_64 random(size);
  for (int64_t at = 0; at < size; at += SizeOf(type.dtype)) {
    const uint64_t element = is_x ? RandomElement(type.dtype, random()) : one;
    std::memcpy(&(*bytes)[at], &element, SizeOf(type.dtype));
  }
  return HeldTensor{{type, {*bytes}}, bytes};
}

absl::StatusOr<HeldTensor> LoadTensor(const std::string& source, Command command, bool is_x) {
  for (const DTypeInfo& info : kDTypes) {
    if (!absl::StartsWithIgnoreCase(source, absl::StrCat(Name(info.dtype), ":"))) continue;
    POOLSERVE_ASSIGN_OR_RETURN(const TensorType type, ParseType(info.dtype, source));
    if (command == Command::kExplain) return HeldTensor{{type}};
    if (command == Command::kBench || command == Command::kTune) return MakeUp(type, is_x);
    return absl::InvalidArgumentError(
        absl::StrCat("\"", source,
                     "\" has no data, which only explain, tune and bench allow; name a .npy file"));
  }
  return ReadNpy(source);
}

// Pairs of a name and a source.
std::vector<std::pair<std::string, std::string>> NamedSources(const Arguments& arguments) {
  std::vector<std::pair<std::string, std::string>> sources;
  for (const std::string& input : arguments.inputs) {
    std::error_code ignored;
    if (absl::StrContains(input, '=') && !std::filesystem::exists(input, ignored)) {
      sources.push_back(absl::StrSplit(input, absl::MaxSplits('=', 1)));
    } else {
      sources.emplace_back("x", input);
    }
  }
  const StepArguments& step = arguments.step;
  for (const auto& [name, source] : {std::pair{"mask", step.mask},
                                     {"weights", step.weights},
                                     {"offsets", step.offsets},
                                     {"spans", step.spans},
                                     {"indices", step.indices}}) {
    if (!source.empty()) sources.emplace_back(name, source);
  }
  return sources;
}

}  // namespace

absl::StatusOr<std::vector<Input>> LoadInputs(const Arguments& arguments) {
  std::vector<Input> inputs;
  bool scale_unused = arguments.scale.has_value();
  for (const auto& [name, source] : NamedSources(arguments)) {
    if (source.starts_with(kHandlePrefix)) {
      inputs.push_back({name, client::Resident{source.substr(kHandlePrefix.size())}});
      continue;
    }
    POOLSERVE_ASSIGN_OR_RETURN(HeldTensor tensor,
                               LoadTensor(source, arguments.command, name == "x"));
    if (name == "x" && arguments.scale) {
      tensor.view.type.quantization = Quantization{*arguments.scale, arguments.zero_point};
      scale_unused = false;
    }
    inputs.push_back({name, std::move(tensor)});
  }
  if (scale_unused) {
    return absl::InvalidArgumentError(
        "--scale needs x to be a file; for a handle, give it to `poolctl put`");
  }
  return inputs;
}

}  // namespace poolserve::cli
