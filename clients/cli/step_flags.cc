#include "clients/cli/step_flags.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "kernels/core/status_macros.h"

namespace poolserve::cli {
namespace {

using List = google::protobuf::RepeatedField<int64_t>;

// Empty text gives the enum's "not given".
template <typename Enum>
absl::StatusOr<Enum> ParseEnum(const char* flag, const std::string& text) {
  if (text.empty()) return Enum{};
  const std::string wanted = absl::AsciiStrToUpper(absl::StrReplaceAll(text, {{"-", "_"}}));
  const auto* values = google::protobuf::GetEnumDescriptor<Enum>();
  std::string names;
  for (int i = 1; i < values->value_count(); ++i) {
    if (values->value(i)->name() == wanted) return static_cast<Enum>(values->value(i)->number());
    absl::StrAppend(&names, i > 1 ? ", " : "", absl::AsciiStrToLower(values->value(i)->name()));
  }
  return absl::InvalidArgumentError(
      absl::StrCat(flag, " is \"", text, "\"; it must be one of ", names));
}

// One value serves every axis.
List ForEachAxis(const std::vector<int64_t>& values, size_t axes) {
  List list(values.begin(), values.end());
  for (size_t i = 1; values.size() == 1 && i < axes; ++i) list.Add(values[0]);
  return list;
}

absl::Status SetPool(const StepArguments& flags, size_t default_axes, v1::Pool& pool) {
  const size_t longest = std::max({flags.kernel.size(), flags.strides.size(),
                                   flags.dilations.size(), flags.output_size.size()});
  size_t axes = longest > 1 ? longest : default_axes;
  if (!flags.axes.empty()) axes = flags.axes.size();

  *pool.mutable_kernel() = ForEachAxis(flags.kernel, axes);
  *pool.mutable_strides() = ForEachAxis(flags.strides, axes);
  *pool.mutable_dilations() = ForEachAxis(flags.dilations, axes);
  *pool.mutable_output_size() = ForEachAxis(flags.output_size, axes);
  const List pads = ForEachAxis(flags.pads, axes);
  *pool.mutable_pads() = pads;
  if (static_cast<size_t>(pads.size()) == axes) pool.mutable_pads()->MergeFrom(pads);
  pool.mutable_axes()->Add(flags.axes.begin(), flags.axes.end());
  pool.set_ceil_mode(flags.ceil_mode);
  pool.set_count_include_pad(flags.count_include_pad);
  POOLSERVE_ASSIGN_OR_RETURN(const auto mode, ParseEnum<v1::AutoPad>("--auto-pad", flags.auto_pad));
  pool.set_auto_pad(mode);
  return absl::OkStatus();
}

absl::Status SetOptions(const StepArguments& flags, v1::Step& step) {
  POOLSERVE_ASSIGN_OR_RETURN(const auto fn, ParseEnum<v1::Fn>("fn", flags.fn));
  POOLSERVE_ASSIGN_OR_RETURN(const auto dtype, ParseEnum<v1::DType>("--dtype", flags.dtype));
  POOLSERVE_ASSIGN_OR_RETURN(const auto mode,
                             ParseEnum<v1::Rounding>("--rounding", flags.rounding));
  step.set_fn(fn);
  step.set_dtype(dtype);
  step.set_rounding(mode);
  if (!flags.mask.empty()) step.set_mask("mask");
  if (!flags.weights.empty()) step.set_weights("weights");
  step.set_skip_nan(flags.skip_nan);
  step.set_last_index(flags.last_index);
  if (flags.fill) step.set_fill(*flags.fill);
  step.set_min_count(flags.min_count);
  if (flags.p) step.set_p(*flags.p);
  if (flags.eps) step.set_eps(*flags.eps);
  step.set_correction(flags.correction);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Step> StepFromFlags(Command command, const StepArguments& flags,
                                       size_t default_pooled_axes) {
  v1::Step step;
  POOLSERVE_RETURN_IF_ERROR(SetOptions(flags, step));
  if (command == Command::kPool) {
    POOLSERVE_RETURN_IF_ERROR(SetPool(flags, default_pooled_axes, *step.mutable_pool()));
  } else if (command == Command::kReduce) {
    v1::Reduce& reduce = *step.mutable_reduce();
    reduce.mutable_axes()->Add(flags.axes.begin(), flags.axes.end());
    reduce.set_keepdims(flags.keepdims);
  } else if (command == Command::kSegment) {
    v1::Segment& segment = *step.mutable_segment();
    segment.set_axis(flags.axis.value_or(0));
    if (!flags.offsets.empty()) segment.set_offsets("offsets");
    if (!flags.spans.empty()) segment.set_spans("spans");
    if (!flags.indices.empty()) segment.set_indices("indices");
  } else {
    v1::Normalize& normalize = *step.mutable_normalize();
    if (flags.axis) normalize.set_axis(*flags.axis);
    if (flags.keep_first) normalize.set_keep_first(*flags.keep_first);
  }
  return step;
}

}  // namespace poolserve::cli
