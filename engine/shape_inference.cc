#include "engine/shape_inference.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::StatusOr<int> FindInput(std::span<const NamedType> inputs, const std::string& name) {
  const auto found = std::ranges::find(inputs, name, &NamedType::name);
  if (found == inputs.end()) return Invalid("there is no input called ", Quoted(name));
  return static_cast<int>(found - inputs.begin());
}

absl::Status CheckType(TensorType type) {
  std::ranges::replace(type.shape, kUnknownLength, int64_t{1});
  return CheckedByteSize(type).status();
}

absl::StatusOr<Axis> WindowAxis(const Pool& pool, size_t i, int64_t size) {
  Axis axis{.size = size, .kernel = pool.kernel[i]};
  axis.stride = pool.strides.empty() ? axis.kernel : pool.strides[i];
  if (!pool.dilations.empty()) axis.dilation = pool.dilations[i];
  if (pool.auto_pad) {
    axis.outputs = CeilDiv(size, axis.stride);
    const int64_t pads =
        std::max<int64_t>((axis.outputs - 1) * axis.stride + axis.Reach() - size, 0);
    axis.pad_before = pool.auto_pad == AutoPad::kSameUpper ? pads / 2 : pads - pads / 2;
    axis.pad_after = pads - axis.pad_before;
    return axis;
  }
  if (!pool.pads.empty()) {
    axis.pad_before = pool.pads[i];
    axis.pad_after = pool.pads[pool.kernel.size() + i];
  }
  const int64_t padded = size + axis.pad_before + axis.pad_after;
  const int64_t room = padded - axis.Reach() + (pool.ceil_mode ? axis.stride - 1 : 0);
  if (room < 0) {
    return Invalid("pool.kernel ", axis.kernel, " reaches over ", axis.Reach(),
                   " elements, but the axis has only ", padded, " with its pads");
  }
  axis.outputs = room / axis.stride + 1;
  if (pool.ceil_mode && (axis.outputs - 1) * axis.stride >= size + axis.pad_before) --axis.outputs;
  return axis;
}

Axis AdaptiveAxis(int64_t size, int64_t bins) {
  if (size % bins == 0) {
    return {.size = size, .outputs = bins, .kernel = size / bins, .stride = size / bins};
  }
  return {.kind = Axis::Kind::kAdaptive,
          .size = size,
          .outputs = bins,
          .kernel = std::min(size, CeilDiv(size, bins) + 1)};
}

DType DefaultResultDType(const Step& step, DType source) {
  const Fn fn = step.fn;
  if (GivesIndex(fn) || fn == Fn::kCount) return DType::kInt64;
  if (!GivesValue(fn)) return DType::kBool;
  if (IsFloat(source) || IsSelection(fn) || (fn == Fn::kMean && source != DType::kBool)) {
    return source;
  }
  if (IsExactOnIntegers(fn) && step.weights.empty() &&
      !std::holds_alternative<Normalize>(step.geometry)) {
    return DType::kInt64;
  }
  return SizeOf(source) >= 4 ? DType::kFloat64 : DType::kFloat32;
}

class StepResolver {
 public:
  StepResolver(const Step& step, const TensorType& x, std::span<const NamedType> inputs)
      : step_(step), x_(x), inputs_(inputs) {}

  absl::StatusOr<ResolvedStep> Resolve() && {
    for (const int64_t length : x_.shape) out_.axes.push_back(Axis::Kept(length));
    out_.result.shape = x_.shape;
    POOLSERVE_RETURN_IF_ERROR(
        std::visit([&](const auto& geometry) { return Cut(geometry); }, step_.geometry));
    POOLSERVE_RETURN_IF_ERROR(ResolveOperands());
    POOLSERVE_RETURN_IF_ERROR(ResolveDType());
    POOLSERVE_RETURN_IF_ERROR(InContext("the result", CheckType(out_.result)));
    return std::move(out_);
  }

 private:
  int64_t rank() const { return std::ssize(x_.shape); }

  absl::StatusOr<int64_t> GroupAxis(const char* field, int64_t given) {
    if (given < -rank() || given >= rank()) {
      return Invalid(field, " has ", given, ", which is out of range for ", ToString(x_),
                     rank() == 0 ? "" : absl::StrCat("; use ", -rank(), " to ", rank() - 1));
    }
    const int64_t axis = given < 0 ? given + rank() : given;
    if (out_.grouped[axis]) return Invalid(field, " repeats axis ", axis, "; name each axis once");
    out_.grouped[axis] = true;
    return axis;
  }

  absl::Status Cut(const Pool& pool) {
    const int64_t pooled = std::max(std::ssize(pool.kernel), std::ssize(pool.output_size));
    if (pooled > rank()) {
      return Invalid("pool.", pool.kernel.empty() ? "output_size" : "kernel", " has ", pooled,
                     " entries, but ", ToString(x_), " has only ", rank(), " axes");
    }
    for (int64_t i = 0; i < pooled; ++i) {
      POOLSERVE_ASSIGN_OR_RETURN(
          const int64_t axis,
          GroupAxis("pool.axes", pool.axes.empty() ? i - pooled : pool.axes[i]));
      const int64_t size = x_.shape[axis];
      if (size == 0) {
        return Invalid("pool needs a length of at least 1 on axis ", axis, " of ", ToString(x_));
      }
      if (size == kUnknownLength) {
        if (pool.kernel.empty()) out_.result.shape[axis] = pool.output_size[i];
        continue;
      }
      const absl::StatusOr<Axis> cut =
          pool.kernel.empty() ? AdaptiveAxis(size, pool.output_size[i]) : WindowAxis(pool, i, size);
      if (!cut.ok()) {
        return InContext(absl::StrCat("axis ", axis, " of ", ToString(x_)), cut.status());
      }
      out_.axes[axis] = *cut;
      out_.result.shape[axis] = cut->outputs;
    }
    return absl::OkStatus();
  }

  absl::Status Cut(const Reduce& reduce) {
    IntList axes = reduce.axes;
    if (axes.empty()) {
      axes.resize(rank());
      std::iota(axes.begin(), axes.end(), 0);
    }
    for (const int64_t given : axes) {
      POOLSERVE_ASSIGN_OR_RETURN(const int64_t axis, GroupAxis("reduce.axes", given));
      out_.axes[axis] = Axis::Whole(x_.shape[axis]);
    }
    out_.result.shape.clear();
    for (int64_t axis = 0; axis < rank(); ++axis) {
      if (!out_.grouped[axis]) {
        out_.result.shape.push_back(x_.shape[axis]);
      } else if (reduce.keepdims) {
        out_.result.shape.push_back(1);
      }
    }
    return absl::OkStatus();
  }

  // Finds an input of integers with the shape [n] or, for pairs, [n, 2].
  absl::StatusOr<int> FindList(const char* field, const std::string& name, bool pairs) const {
    absl::StatusOr<int> found = FindInput(inputs_, name);
    if (!found.ok()) return InContext(field, found.status());
    const TensorType& type = inputs_[*found].type;
    const bool shape_fits =
        pairs ? type.shape.size() == 2 && (type.shape[1] == 2 || type.shape[1] == kUnknownLength)
              : type.shape.size() == 1;
    if (shape_fits && (type.dtype == DType::kInt32 || type.dtype == DType::kInt64)) return found;
    return Invalid(field, " names ", Quoted(name), ", which is ", ToString(type),
                   "; it must be int32 or int64 with the shape ", pairs ? "[segments, 2]" : "[n]");
  }

  absl::Status Cut(const Segment& segment) {
    POOLSERVE_ASSIGN_OR_RETURN(const int64_t axis, GroupAxis("segment.axis", segment.axis));
    const bool has_spans = !segment.spans.empty();
    POOLSERVE_ASSIGN_OR_RETURN(const int bounds,
                               has_spans ? FindList("segment.spans", segment.spans, true)
                                         : FindList("segment.offsets", segment.offsets, false));
    out_.segment_bounds = bounds;
    int64_t segments = inputs_[bounds].type.shape[0];
    if (!has_spans && segments != kUnknownLength) {
      if (segments == 0) return Invalid("segment.offsets is empty; it must start with 0");
      --segments;
    }
    TensorType data = x_;
    if (!segment.indices.empty()) {
      POOLSERVE_ASSIGN_OR_RETURN(const int indices,
                                 FindList("segment.indices", segment.indices, false));
      out_.segment_indices = indices;
      data.shape[axis] = inputs_[indices].type.shape[0];
      POOLSERVE_RETURN_IF_ERROR(InContext("the rows that segment.indices picks", CheckType(data)));
    }
    const int64_t size = data.shape[axis];
    out_.axes[axis] = {
        .kind = Axis::Kind::kSegments, .size = size, .outputs = segments, .kernel = size};
    out_.result.shape[axis] = segments;
    return absl::OkStatus();
  }

  absl::Status Cut(const Normalize& normalize) {
    POOLSERVE_ASSIGN_OR_RETURN(const int64_t axis, GroupAxis("normalize.axis", normalize.axis));
    const int64_t size = x_.shape[axis];
    const int64_t kept = normalize.keep_first.value_or(size);
    if (size != kUnknownLength && kept > size) {
      return Invalid("normalize.keep_first is ", kept, "; it must be at most ", size,
                     ", the length of axis ", axis, " of ", ToString(x_));
    }
    out_.axes[axis] = Axis::Whole(size);
    out_.axes[axis].kernel = kept;
    out_.result.shape[axis] = kept;
    return absl::OkStatus();
  }

  absl::StatusOr<int> FindOperand(const char* field, const std::string& name) const {
    absl::StatusOr<int> found = FindInput(inputs_, name);
    if (!found.ok()) return InContext(field, found.status());
    const TensorType& type = inputs_[*found].type;
    if (type.quantization) {
      return Invalid(field, " names ", Quoted(name), ", which must not carry a scale");
    }
    Shape data;
    for (const Axis& axis : out_.axes) data.push_back(axis.size);
    const auto lines_up = [](int64_t length, int64_t size) {
      return length == 1 || length == size || length == kUnknownLength || size == kUnknownLength;
    };
    if (type.shape.size() <= data.size() &&
        std::equal(type.shape.begin(), type.shape.end(), data.begin(), lines_up)) {
      return found;
    }
    return Invalid(field, " names ", Quoted(name), ", whose shape is ", ToString(type.shape),
                   "; each length must be 1 or match the leading axes of ", ToString(data));
  }

  absl::Status ResolveOperands() {
    if (!step_.mask.empty()) {
      POOLSERVE_ASSIGN_OR_RETURN(out_.mask, FindOperand("mask", step_.mask));
    }
    if (step_.weights.empty()) return absl::OkStatus();
    POOLSERVE_ASSIGN_OR_RETURN(const int weights, FindOperand("weights", step_.weights));
    out_.weights = weights;
    if (IsFloat(inputs_[weights].type.dtype)) return absl::OkStatus();
    return Invalid("weights names ", Quoted(step_.weights), ", which is ",
                   ToString(inputs_[weights].type), "; it must have a float dtype");
  }

  absl::Status ResolveDType() {
    const bool acts_on_codes = x_.quantization &&
                               (IsSelection(step_.fn) || step_.fn == Fn::kMean) &&
                               !(step_.dtype && IsFloat(*step_.dtype));
    out_.dequantizes = x_.quantization && !acts_on_codes;
    const DType dtype = step_.dtype.value_or(
        DefaultResultDType(step_, out_.dequantizes ? DType::kFloat32 : x_.dtype));
    if (acts_on_codes && dtype != x_.dtype) {
      return Invalid("dtype is ", Name(dtype), "; on a quantized tensor it must be ",
                     Name(x_.dtype), " or a float dtype");
    }
    if (step_.rounding && IsFloat(dtype)) {
      return Invalid("rounding goes with integer results only, and this one is ", Name(dtype));
    }
    out_.result.dtype = dtype;
    if (acts_on_codes) out_.result.quantization = x_.quantization;
    return absl::OkStatus();
  }

  const Step& step_;
  const TensorType& x_;
  std::span<const NamedType> inputs_;
  ResolvedStep out_;
};

}  // namespace

absl::StatusOr<ResolvedProgram> Resolve(const Program& program, std::span<const NamedType> inputs) {
  for (const NamedType& input : inputs) {
    const std::string name = Quoted(input.name);
    if (&inputs[*FindInput(inputs, input.name)] != &input) {
      return Invalid("two inputs are called ", name);
    }
    POOLSERVE_RETURN_IF_ERROR(InContext("input " + name, CheckType(input.type)));
  }
  ResolvedProgram resolved;
  POOLSERVE_ASSIGN_OR_RETURN(resolved.x, FindInput(inputs, "x"));
  for (const Pipeline& pipeline : program.pipelines()) {
    std::vector<ResolvedStep>& steps = resolved.pipelines.emplace_back();
    for (size_t i = 0; i < pipeline.steps.size(); ++i) {
      const TensorType& x = i == 0 ? inputs[resolved.x].type : steps.back().result;
      absl::StatusOr<ResolvedStep> step = StepResolver(pipeline.steps[i], x, inputs).Resolve();
      if (!step.ok()) return InContext(StepLabel(pipeline, i), step.status());
      steps.push_back(*std::move(step));
    }
  }
  return resolved;
}

absl::StatusOr<std::vector<NamedType>> InferOutputs(const Program& program,
                                                    std::span<const NamedType> inputs) {
  POOLSERVE_ASSIGN_OR_RETURN(const ResolvedProgram resolved, Resolve(program, inputs));
  std::vector<NamedType> outputs;
  for (size_t i = 0; i < resolved.pipelines.size(); ++i) {
    outputs.push_back({program.pipelines()[i].name, resolved.pipelines[i].back().result});
  }
  return outputs;
}

}  // namespace poolserve
