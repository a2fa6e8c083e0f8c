#include "tests/support/test_case.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace poolserve::test {
namespace {

// A JSON object that leaves out fields at their default.
class Fields {
 public:
  Fields& Raw(const char* key, const std::string& json) {
    fields_.push_back(absl::StrCat("\"", key, "\": ", json));
    return *this;
  }
  Fields& Text(const char* key, const std::string& text) {
    return text.empty() ? *this : Raw(key, "\"" + text + "\"");
  }
  Fields& List(const char* key, const IntList& list) {
    return list.empty() ? *this : Raw(key, "[" + absl::StrJoin(list, ", ") + "]");
  }
  Fields& Flag(const char* key, bool set) { return set ? Raw(key, "true") : *this; }
  Fields& Number(const char* key, std::optional<double> number) {
    return number ? Raw(key, absl::StrFormat("%.15g", *number)) : *this;
  }
  std::string Json() const { return "{" + absl::StrJoin(fields_, ", ") + "}"; }

 private:
  std::vector<std::string> fields_;
};

void AddGeometry(const Pool& pool, Fields& step) {
  Fields fields;
  fields.List("kernel", pool.kernel).List("strides", pool.strides);
  fields.List("dilations", pool.dilations).List("pads", pool.pads);
  if (pool.auto_pad) {
    fields.Text("auto_pad", pool.auto_pad == AutoPad::kSameUpper ? "same_upper" : "same_lower");
  }
  fields.Flag("ceil_mode", pool.ceil_mode).Flag("count_include_pad", pool.count_include_pad);
  step.Raw("pool", fields.List("output_size", pool.output_size).List("axes", pool.axes).Json());
}

void AddGeometry(const Reduce& reduce, Fields& step) {
  step.Raw("reduce", Fields().List("axes", reduce.axes).Flag("keepdims", reduce.keepdims).Json());
}

void AddGeometry(const Segment& segment, Fields& step) {
  Fields fields;
  fields.Number("axis", segment.axis).Text("offsets", segment.offsets);
  step.Raw("segment", fields.Text("spans", segment.spans).Text("indices", segment.indices).Json());
}

void AddGeometry(const Normalize& normalize, Fields& step) {
  Fields fields;
  fields.Number("axis", normalize.axis).Number("keep_first", normalize.keep_first);
  step.Raw("normalize", fields.Json());
}

std::string ToJson(const Step& step) {
  constexpr std::array kRoundings = {"nearest_even", "nearest_away", "toward_zero"};
  Fields fields;
  fields.Text("fn", Name(step.fn));
  std::visit([&](const auto& geometry) { AddGeometry(geometry, fields); }, step.geometry);
  fields.Text("mask", step.mask).Text("weights", step.weights);
  fields.Flag("skip_nan", step.skip_nan).Flag("last_index", step.last_index);
  if (step.dtype) fields.Text("dtype", Name(*step.dtype));
  if (step.rounding) fields.Text("rounding", kRoundings.at(static_cast<int>(*step.rounding)));
  if (step.min_count != 0) fields.Number("min_count", step.min_count);
  if (step.correction != 0) fields.Number("correction", step.correction);
  return fields.Number("fill", step.fill).Number("p", step.p).Number("eps", step.eps).Json();
}

}  // namespace

std::string Describe(const Case& test_case) {
  constexpr int64_t kShown = 24;
  std::string text;
  for (const Step& step : test_case.steps) absl::StrAppend(&text, "  step ", ToJson(step), "\n");
  for (const auto& [name, tensor] : test_case.inputs) {
    absl::StrAppend(&text, "  ", name, ": ", ToString(tensor.type));
    if (const auto& quantization = tensor.type.quantization) {
      absl::StrAppend(&text, " scale ", quantization->scale, " zero point ",
                      quantization->zero_point);
    }
    absl::StrAppend(&text, " =");
    for (int64_t i = 0; i < std::min(tensor.size(), kShown); ++i) {
      absl::StrAppendFormat(&text, " %.*g", IsFloat(tensor.type.dtype) ? 8 : 19, tensor.Get(i));
    }
    absl::StrAppend(&text, tensor.size() > kShown ? " ...\n" : "\n");
  }
  return text;
}

}  // namespace poolserve::test
