#include "engine/lowering.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace poolserve {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Gives windows that mean the same one form, so that kernels meet fewer cases.
Axis Canonical(Axis axis) {
  if (!axis.IsWindow()) return axis;
  if (axis.kernel == 1) axis.dilation = 1;
  if (axis.outputs == 1) axis.stride = std::max<int64_t>(axis.Reach(), 1);
  return axis;
}

decltype(Op::axes) MergeAxes(const Step& step, ResolvedStep resolved) {
  if (GivesIndex(step.fn) || step.fn == Fn::kFirst || step.fn == Fn::kLast) {
    int64_t stride = 1;
    for (size_t i = resolved.axes.size(); i-- > 0;) {
      if (!resolved.grouped[i]) continue;
      resolved.axes[i].index_stride = stride;
      stride *= std::max<int64_t>(resolved.axes[i].size, 1);
    }
  }
  const bool normalizes = std::holds_alternative<Normalize>(step.geometry);
  const auto is_plain = [](const Axis& axis) { return axis.IsKept() && axis.index_stride == 0; };
  decltype(Op::axes) merged = {Axis::Kept(1)};
  bool last_stands_alone = false;
  for (size_t i = 0; i < resolved.axes.size(); ++i) {
    const Axis axis = Canonical(resolved.axes[i]);
    // Backends find the normalized axis in second place, whatever its length.
    const bool stands_alone = normalizes && resolved.grouped[i];
    if (!stands_alone && axis.size == 1 && axis.IsKept()) continue;
    Axis& last = merged.back();
    const bool may_merge = !stands_alone && !last_stands_alone;
    if (may_merge && is_plain(last) && is_plain(axis)) {
      last = Axis::Kept(last.size * axis.size);
    } else if (may_merge && merged.size() > 1 && last.IsWhole() && axis.IsWhole()) {
      last = Axis::Whole(last.size * axis.size);
      last.index_stride = axis.index_stride;
    } else {
      merged.push_back(axis);
    }
    last_stands_alone = stands_alone;
  }
  return merged;
}

Broadcast LineUp(ValueId value, const TensorType& type, const ResolvedStep& resolved) {
  Broadcast broadcast{.value = value, .dtype = type.dtype};
  int64_t stride = 1;
  for (size_t i = resolved.axes.size(); i-- > 0;) {
    const int64_t size = resolved.axes[i].size;
    if (size == 1) continue;
    const bool repeats = i >= type.shape.size() || type.shape[i] == 1;
    if (!broadcast.dims.empty() && (broadcast.dims.back().stride == 0) == repeats) {
      broadcast.dims.back().size *= size;
    } else {
      broadcast.dims.push_back({size, repeats ? 0 : stride});
    }
    if (!repeats) stride *= std::max<int64_t>(size, 1);
  }
  if (broadcast.dims.empty()) broadcast.dims.push_back({1, 0});
  std::ranges::reverse(broadcast.dims);
  return broadcast;
}

double EmptyValue(const Step& step) {
  if (step.fill) return *step.fill;
  if (step.min_count > 0) return kNan;
  switch (step.fn) {
    case Fn::kArgmax:
    case Fn::kArgmin:
      return -1;
    case Fn::kSum:
    case Fn::kL1:
    case Fn::kL2:
    case Fn::kLp:
    case Fn::kSumSquares:
    case Fn::kCount:
    case Fn::kAny:
      return 0;
    case Fn::kProd:
    case Fn::kAll:
      return 1;
    case Fn::kLogSum:
    case Fn::kLogSumExp:
      return -kInfinity;
    default:
      break;
  }
  if (step.skip_nan) return kNan;
  if (std::holds_alternative<Segment>(step.geometry) || !step.mask.empty()) return 0;
  if (step.fn == Fn::kMax) return -kInfinity;
  return step.fn == Fn::kMin ? kInfinity : kNan;
}

double Exponent(const Step& step) {
  if (step.fn == Fn::kL1) return 1;
  if (step.fn == Fn::kL2 || step.fn == Fn::kSumSquares) return 2;
  return step.p.value_or(0);
}

Op LowerStep(const Step& step, const ResolvedStep& resolved, ValueId x, const Plan& plan) {
  const TensorType& source = plan.values[x];
  const bool reads_floats = IsFloat(source.dtype) || resolved.dequantizes;
  Op op{.fn = step.fn,
        .x = x,
        .x_dtype = source.dtype,
        .dequantize = resolved.dequantizes ? source.quantization : std::nullopt,
        .result = static_cast<ValueId>(plan.values.size()),
        .result_dtype = resolved.result.dtype,
        .axes = MergeAxes(step, resolved),
        .normalize = std::holds_alternative<Normalize>(step.geometry),
        .skip_nan = step.skip_nan && IsFloat(source.dtype),
        .last_index = step.last_index,
        .rounding = step.rounding.value_or(Rounding::kNearestEven),
        .p = Exponent(step),
        .correction = step.correction,
        .min_count = std::max<int64_t>(step.min_count, 1),
        .empty_value = EmptyValue(step)};
  op.exact = !reads_floats && !IsFloat(op.result_dtype) && !resolved.weights && !op.normalize &&
             (step.fn == Fn::kMean || IsExactOnIntegers(step.fn));
  if (op.normalize) op.eps = step.eps.value_or(1e-12);
  if (step.fn == Fn::kPowerMean) op.eps = step.eps.value_or(1e-6);
  if (const auto* pool = std::get_if<Pool>(&step.geometry)) {
    op.count_include_pad = pool->count_include_pad;
  }
  if (resolved.mask) op.mask = LineUp(*resolved.mask, plan.values[*resolved.mask], resolved);
  if (resolved.weights) {
    op.weights = LineUp(*resolved.weights, plan.values[*resolved.weights], resolved);
  }
  if (resolved.segment_bounds) {
    const auto& segment = std::get<Segment>(step.geometry);
    const int64_t axis = segment.axis + (segment.axis < 0 ? std::ssize(source.shape) : 0);
    op.segments = {.bounds = *resolved.segment_bounds,
                   .bounds_are_spans = !segment.spans.empty(),
                   .indices = resolved.segment_indices,
                   .table_rows = source.shape[axis]};
  }
  if (const auto& codes = resolved.result.quantization) {
    op.pad_value = codes->zero_point;
    const double real = step.fill && !std::isnan(*step.fill) ? *step.fill : 0;
    op.empty_value = real / codes->scale + codes->zero_point;
  }
  return op;
}

}  // namespace

Plan Lower(const Program& program, std::span<const NamedType> inputs,
           const ResolvedProgram& resolved) {
  Plan plan;
  plan.samples_are_independent = !inputs[resolved.x].type.shape.empty();
  for (const NamedType& input : inputs) {
    plan.input_names.push_back(input.name);
    plan.values.push_back(input.type);
  }
  for (size_t i = 0; i < resolved.pipelines.size(); ++i) {
    const Pipeline& pipeline = program.pipelines()[i];
    ValueId x = resolved.x;
    for (size_t j = 0; j < pipeline.steps.size(); ++j) {
      const ResolvedStep& step = resolved.pipelines[i][j];
      Op& op = plan.ops.emplace_back(LowerStep(pipeline.steps[j], step, x, plan));
      op.label = StepLabel(pipeline, j);
      plan.values.push_back(step.result);
      if (step.grouped[0]) plan.samples_are_independent = false;
      x = op.result;
    }
    plan.outputs.push_back({pipeline.name, x});
  }
  return plan;
}

}  // namespace poolserve
