#include "engine/program.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "engine/fingerprint.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/tensor.h"

namespace poolserve {
namespace {

constexpr size_t kMaxNameLength = 256;
// Keeps every sum of a length, pads and a window's reach inside int64.
constexpr int64_t kMaxWindowField = int64_t{1} << 56;

template <class... Parts>
absl::Status Require(bool condition, const Parts&... parts) {
  return condition ? absl::OkStatus() : absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status CheckName(std::string_view field, const std::string& name) {
  return Require(name.size() <= kMaxNameLength, std::string(field), " has ", name.size(),
                 " bytes; a name may have at most ", kMaxNameLength);
}

// An empty list is one that was not given.
absl::Status CheckList(const char* field, const IntList& list, size_t length, int64_t lowest) {
  POOLSERVE_RETURN_IF_ERROR(Require(list.empty() || list.size() == length, field, " has ",
                                    list.size(), " entries; it must have ", length));
  for (const int64_t value : list) {
    POOLSERVE_RETURN_IF_ERROR(Require(value >= lowest && value <= kMaxWindowField, field, " holds ",
                                      value, "; each entry must be from ", lowest, " to 2^56"));
  }
  return absl::OkStatus();
}

absl::Status CheckWindows(const Pool& pool) {
  const size_t rank = pool.kernel.size();
  POOLSERVE_RETURN_IF_ERROR(CheckList("pool.kernel", pool.kernel, rank, 1));
  POOLSERVE_RETURN_IF_ERROR(CheckList("pool.strides", pool.strides, rank, 1));
  POOLSERVE_RETURN_IF_ERROR(CheckList("pool.dilations", pool.dilations, rank, 1));
  POOLSERVE_RETURN_IF_ERROR(CheckList("pool.pads", pool.pads, 2 * rank, 0));
  POOLSERVE_RETURN_IF_ERROR(
      Require(!pool.auto_pad || (pool.pads.empty() && !pool.ceil_mode),
              "pool.auto_pad decides the padding and the length; leave out pads and ceil_mode"));
  for (size_t i = 0; i < rank; ++i) {
    const int64_t dilation = pool.dilations.empty() ? 1 : pool.dilations[i];
    POOLSERVE_RETURN_IF_ERROR(Require(pool.kernel[i] <= kMaxWindowField / dilation, "pool.kernel ",
                                      pool.kernel[i], " times pool.dilations ", dilation,
                                      " overflows; it must be at most 2^56"));
    const int64_t reach = dilation * (pool.kernel[i] - 1) + 1;
    const int64_t pad = pool.pads.empty() ? 0 : std::max(pool.pads[i], pool.pads[rank + i]);
    POOLSERVE_RETURN_IF_ERROR(Require(pad < reach, "pool.pads holds ", pad,
                                      "; a pad must be below the window's reach, which is ",
                                      reach));
  }
  return absl::OkStatus();
}

absl::Status CheckGeometry(const Step& step, const Pool& pool) {
  POOLSERVE_RETURN_IF_ERROR(Require(pool.kernel.empty() != pool.output_size.empty(),
                                    "pool needs either kernel or output_size, and not both"));
  const size_t rank = std::max(pool.kernel.size(), pool.output_size.size());
  POOLSERVE_RETURN_IF_ERROR(
      Require(rank <= kMaxRank, "pool spans ", rank, " axes; a tensor has at most ", kMaxRank));
  POOLSERVE_RETURN_IF_ERROR(Require(pool.axes.empty() || pool.axes.size() == rank, "pool.axes has ",
                                    pool.axes.size(), " entries; it must have ", rank));
  if (pool.count_include_pad) {
    POOLSERVE_RETURN_IF_ERROR(
        Require(step.fn == Fn::kMean, "pool.count_include_pad goes with mean only"));
    POOLSERVE_RETURN_IF_ERROR(
        Require(step.weights.empty(), "pool.count_include_pad does not go with weights"));
  }
  if (pool.output_size.empty()) return CheckWindows(pool);
  POOLSERVE_RETURN_IF_ERROR(CheckList("pool.output_size", pool.output_size, rank, 1));
  return Require(pool.strides.empty() && pool.dilations.empty() && pool.pads.empty() &&
                     !pool.auto_pad && !pool.ceil_mode && !pool.count_include_pad,
                 "pool.output_size decides the bins; leave out strides, dilations, pads, auto_pad, "
                 "ceil_mode and count_include_pad");
}

absl::Status CheckGeometry(const Step& /*step*/, const Reduce& reduce) {
  return Require(reduce.axes.size() <= kMaxRank, "reduce.axes has ", reduce.axes.size(),
                 " entries; a tensor has at most ", kMaxRank, " axes");
}

absl::Status CheckGeometry(const Step& /*step*/, const Segment& segment) {
  POOLSERVE_RETURN_IF_ERROR(CheckName("segment.offsets", segment.offsets));
  POOLSERVE_RETURN_IF_ERROR(CheckName("segment.spans", segment.spans));
  POOLSERVE_RETURN_IF_ERROR(CheckName("segment.indices", segment.indices));
  return Require(segment.offsets.empty() != segment.spans.empty(),
                 "segment needs either offsets or spans, and not both");
}

absl::Status CheckGeometry(const Step& step, const Normalize& normalize) {
  POOLSERVE_RETURN_IF_ERROR(Require(step.fn == Fn::kL1 || step.fn == Fn::kL2 || step.fn == Fn::kLp,
                                    "normalize goes with l1, l2 or lp only"));
  POOLSERVE_RETURN_IF_ERROR(
      Require(step.mask.empty() && !step.skip_nan && !step.fill && step.min_count == 0,
              "normalize does not go with mask, skip_nan, fill or min_count"));
  return Require(normalize.keep_first.value_or(1) >= 1, "normalize.keep_first is ",
                 normalize.keep_first.value_or(1), "; it must be at least 1");
}

absl::Status CheckParameters(const Step& step) {
  const bool takes_p = step.fn == Fn::kLp || step.fn == Fn::kPowerMean;
  POOLSERVE_RETURN_IF_ERROR(
      Require(takes_p == step.p.has_value(),
              takes_p ? "p is missing; it must be above 0" : "p goes with lp and power_mean only"));
  const double p = step.p.value_or(1);
  POOLSERVE_RETURN_IF_ERROR(
      Require(std::isfinite(p) && p > 0, "p is ", p, "; it must be finite and above 0"));
  POOLSERVE_RETURN_IF_ERROR(Require(
      !step.eps || step.fn == Fn::kPowerMean || std::holds_alternative<Normalize>(step.geometry),
      "eps goes with power_mean and normalize only"));
  const double eps = step.eps.value_or(0);
  POOLSERVE_RETURN_IF_ERROR(Require(std::isfinite(eps) && eps >= 0, "eps is ", eps,
                                    "; it must be finite and at least 0"));
  if (step.correction == 0) return absl::OkStatus();
  POOLSERVE_RETURN_IF_ERROR(Require(IsVariance(step.fn), "correction goes with var and std only"));
  POOLSERVE_RETURN_IF_ERROR(Require(step.weights.empty(), "correction does not go with weights"));
  return Require(std::isfinite(step.correction) && step.correction > 0, "correction is ",
                 step.correction, "; it must be finite and at least 0");
}

absl::Status CheckOptions(const Step& step) {
  const Fn fn = step.fn;
  POOLSERVE_RETURN_IF_ERROR(CheckName("mask", step.mask));
  POOLSERVE_RETURN_IF_ERROR(CheckName("weights", step.weights));
  POOLSERVE_RETURN_IF_ERROR(Require(step.weights.empty() || fn == Fn::kSum || fn == Fn::kMean ||
                                        fn == Fn::kSumSqrtN || IsVariance(fn),
                                    "weights go with sum, mean, sum_sqrt_n, var and std only"));
  POOLSERVE_RETURN_IF_ERROR(
      Require(!step.last_index || GivesIndex(fn), "last_index goes with argmax and argmin only"));
  POOLSERVE_RETURN_IF_ERROR(Require(
      GivesValue(fn) || (!step.dtype && !step.rounding && !step.fill && step.min_count == 0),
      "dtype, rounding, fill and min_count do not go with argmax, argmin, count, any or all"));
  return Require(step.min_count >= 0, "min_count is ", step.min_count, "; it must be at least 0");
}

absl::Status CheckStep(const Step& step) {
  POOLSERVE_RETURN_IF_ERROR(CheckOptions(step));
  POOLSERVE_RETURN_IF_ERROR(CheckParameters(step));
  return std::visit([&](const auto& geometry) { return CheckGeometry(step, geometry); },
                    step.geometry);
}

void AddGeometry(const Pool& pool, std::string& out) {
  AddToFingerprint(out, pool.kernel, pool.strides, pool.dilations, pool.pads, pool.auto_pad,
                   pool.ceil_mode, pool.count_include_pad, pool.output_size, pool.axes);
}
void AddGeometry(const Reduce& reduce, std::string& out) {
  AddToFingerprint(out, reduce.axes, reduce.keepdims);
}
void AddGeometry(const Segment& segment, std::string& out) {
  AddToFingerprint(out, segment.axis, segment.offsets, segment.spans, segment.indices);
}
void AddGeometry(const Normalize& normalize, std::string& out) {
  AddToFingerprint(out, normalize.axis, normalize.keep_first);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Program>> Program::Create(std::vector<Pipeline> pipelines) {
  POOLSERVE_RETURN_IF_ERROR(Require(!pipelines.empty(), "there must be at least one pipeline"));
  std::set<std::string_view> names;
  for (const Pipeline& pipeline : pipelines) {
    POOLSERVE_RETURN_IF_ERROR(Require(!pipeline.name.empty(), "a pipeline has no name"));
    POOLSERVE_RETURN_IF_ERROR(CheckName("a pipeline's name", pipeline.name));
    const std::string name = Quoted(pipeline.name);
    POOLSERVE_RETURN_IF_ERROR(
        Require(names.insert(pipeline.name).second, "two pipelines are called ", name));
    POOLSERVE_RETURN_IF_ERROR(Require(!pipeline.steps.empty(), "pipeline ", name, " has no steps"));
    for (size_t i = 0; i < pipeline.steps.size(); ++i) {
      POOLSERVE_RETURN_IF_ERROR(InContext(StepLabel(pipeline, i), CheckStep(pipeline.steps[i])));
    }
  }
  return std::shared_ptr<const Program>(new Program(std::move(pipelines)));
}

Program::Program(std::vector<Pipeline> pipelines) : pipelines_(std::move(pipelines)) {
  AddToFingerprint(fingerprint_, pipelines_.size());
  for (const Pipeline& pipeline : pipelines_) {
    AddToFingerprint(fingerprint_, pipeline.name, pipeline.steps.size());
    for (const Step& step : pipeline.steps) {
      AddToFingerprint(fingerprint_, step.fn, step.geometry.index(), step.mask, step.weights,
                       step.skip_nan, step.last_index, step.dtype, step.rounding, step.fill,
                       step.min_count, step.p, step.eps, step.correction);
      std::visit([&](const auto& geometry) { AddGeometry(geometry, fingerprint_); }, step.geometry);
    }
  }
}

std::string StepLabel(const Pipeline& pipeline, size_t step) {
  return absl::StrCat("pipeline ", Quoted(pipeline.name), ", step ", step, " (",
                      Name(pipeline.steps[step].fn), ")");
}

std::string Quoted(const std::string& name) {
  return absl::StrCat("\"", absl::CHexEscape(name.substr(0, kMaxNameLength)), "\"");
}

absl::Status InContext(const std::string& context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

}  // namespace poolserve
