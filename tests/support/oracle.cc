#include "tests/support/oracle.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "kernels/core/status_macros.h"
#include "tests/support/groups.h"

namespace poolserve::test {
namespace {

bool ActsOnCodes(const Step& step, const TensorType& x) {
  return x.quantization && (IsSelection(step.fn) || step.fn == Fn::kMean) &&
         !IsFloat(step.dtype.value_or(x.dtype));
}

// The dtype of the values that the function sees.
DType SourceDType(const Step& step, const TensorType& x) {
  return x.quantization && !ActsOnCodes(step, x) ? DType::kFloat32 : x.dtype;
}

DType ResultDType(const Step& step, DType source) {
  if (step.fn == Fn::kAny || step.fn == Fn::kAll) return DType::kBool;
  if (!GivesValue(step.fn)) return DType::kInt64;
  if (step.dtype) return *step.dtype;
  if (IsFloat(source) || IsSelection(step.fn)) return source;
  if (step.fn == Fn::kMean) return source == DType::kBool ? DType::kFloat32 : source;
  if (IsExactOnIntegers(step.fn) && step.weights.empty() &&
      !std::holds_alternative<Normalize>(step.geometry)) {
    return DType::kInt64;
  }
  return SizeOf(source) >= 4 ? DType::kFloat64 : DType::kFloat32;
}

Arithmetic ArithmeticOf(const Step& step, const TensorType& x) {
  const DType source = SourceDType(step, x);
  const DType result = ResultDType(step, source);
  const bool wide = result == DType::kFloat64 || (SizeOf(source) >= 4 && source != DType::kFloat32);
  return {wide ? DType::kFloat64 : DType::kFloat32, result,
          !IsFloat(source) && !IsFloat(result) && step.weights.empty()};
}

Real EmptyValue(const Step& step, const TensorType& x) {
  if (ActsOnCodes(step, x)) {
    const Real fill = step.fill && !std::isnan(*step.fill) ? *step.fill : 0;
    return fill / x.quantization->scale + x.quantization->zero_point;
  }
  if (GivesIndex(step.fn)) return -1;
  if (!GivesValue(step.fn)) return step.fn == Fn::kAll ? 1 : 0;
  if (step.fill) return *step.fill;
  if (step.min_count > 0) return NAN;
  if (step.fn == Fn::kProd) return 1;
  if (IsExactOnIntegers(step.fn) || step.fn == Fn::kL2 || step.fn == Fn::kLp) return 0;
  if (step.fn == Fn::kLogSum || step.fn == Fn::kLogSumExp) return -INFINITY;
  if (step.skip_nan) return NAN;
  if (std::holds_alternative<Segment>(step.geometry) || !step.mask.empty()) return 0;
  return step.fn == Fn::kMax ? -INFINITY : step.fn == Fn::kMin ? INFINITY : NAN;
}

Answer Rounded(const Answer& answer, DType dtype, Rounding rounding) {
  const auto convert = [&](Real value) { return Convert(value, dtype, rounding); };
  if (std::isnan(answer.low) || std::isnan(answer.high)) return Answer::Exactly(convert(NAN));
  Answer rounded{convert(answer.value), convert(answer.low), convert(answer.high),
                 answer.may_be_nan};
  if (dtype == DType::kBool) {
    rounded.high = std::max(rounded.low, rounded.high);
    rounded.low = answer.low <= 0 && answer.high >= 0 ? 0 : 1;
  }
  return rounded;
}

// A mask or weights. One that the step does not have is all ones.
struct Operand {
  std::vector<Real> values = {1};
  std::vector<int64_t> shape;

  int64_t Descend(int64_t index, size_t axis, int64_t position) const {
    return axis < shape.size() && shape[axis] != 1 ? index * shape[axis] + position : index;
  }
};

absl::StatusOr<Operand> LineUp(const std::string& name, const Inputs& inputs,
                               const std::vector<AxisGroups>& axes) {
  if (name.empty()) return Operand{};
  if (!inputs.contains(name)) return absl::InvalidArgumentError("an input is missing");
  const HostTensor& tensor = inputs.at(name);
  Operand operand{{}, {tensor.type.shape.begin(), tensor.type.shape.end()}};
  for (size_t a = 0; a < operand.shape.size(); ++a) {
    if (a >= axes.size() || (operand.shape[a] != 1 && operand.shape[a] != axes[a].size)) {
      return absl::InvalidArgumentError("a mask or weights do not line up with the data");
    }
  }
  for (int64_t i = 0; i < tensor.size(); ++i) operand.values.push_back(tensor.Get(i));
  return operand;
}

std::vector<Real> SourceValues(const Step& step, const HostTensor& x) {
  const bool dequantize = x.type.quantization && !ActsOnCodes(step, x.type);
  std::vector<Real> values(x.size());
  for (int64_t i = 0; i < x.size(); ++i) {
    values[i] = x.Get(i);
    if (dequantize) {
      const auto& [scale, zero_point] = *x.type.quantization;
      values[i] = static_cast<float>(values[i] - zero_point) * scale;
    }
  }
  return values;
}

// Collects the members of each group.
struct Gatherer {
  // Flat indices over the axes visited so far.
  struct Cursor {
    int64_t x = 0;
    int64_t mask = 0;
    int64_t weight = 0;
    int64_t position = 0;
  };

  void Gather(int64_t output, Members& group) {
    int64_t real = 1;
    int64_t padded = 1;
    for (size_t a = axes.size(); a-- > 0;) {
      taps[a] = &axes[a].outputs[output % axes[a].outputs.size()];
      output /= std::ssize(axes[a].outputs);
      real *= std::ssize(taps[a]->positions);
      padded *= std::ssize(taps[a]->positions) + taps[a]->padding;
    }
    const auto* pool = std::get_if<Pool>(&step.geometry);
    group.padding = pool != nullptr && pool->count_include_pad ? padded - real : 0;
    group.elements.clear();
    Visit(0, {0, 0, 0, 0}, group);
  }

  void Visit(size_t a, const Cursor& at, Members& group) const {
    if (a == axes.size()) {
      if (mask.values[at.mask] != 0 && !(step.skip_nan && std::isnan(values[at.x]))) {
        group.elements.push_back({values[at.x], weights.values[at.weight], at.position});
      }
      return;
    }
    const AxisGroups& axis = axes[a];
    for (const int64_t p : taps[a]->positions) {
      Visit(a + 1,
            {at.x * shape[a] + (axis.rows.empty() ? p : axis.rows[p]), mask.Descend(at.mask, a, p),
             weights.Descend(at.weight, a, p),
             axis.grouped ? at.position * axis.size + p : at.position},
            group);
    }
  }

  const Step& step;
  const Shape& shape;
  const std::vector<AxisGroups>& axes;
  std::vector<Real> values;
  Operand mask;
  Operand weights;
  std::array<const Taps*, kMaxRank> taps{};
};

// The number of results for each position of the one grouped axis.
int64_t InnerSize(const std::vector<AxisGroups>& axes) {
  int64_t inner = 1;
  for (const AxisGroups& axis : axes) inner = axis.grouped ? 1 : inner * axis.size;
  return inner;
}

}  // namespace

TensorType ResultType(const Step& step, const TensorType& x) {
  return {.dtype = ResultDType(step, SourceDType(step, x)),
          .quantization = ActsOnCodes(step, x) ? x.quantization : std::nullopt};
}

absl::StatusOr<Expected> Evaluate(const Step& step, const HostTensor& x, const Inputs& inputs) {
  POOLSERVE_ASSIGN_OR_RETURN(const auto axes, FindGroups(step, x.type.shape, inputs));
  Gatherer gatherer{step, x.type.shape, axes, SourceValues(step, x)};
  POOLSERVE_ASSIGN_OR_RETURN(gatherer.mask, LineUp(step.mask, inputs, axes));
  POOLSERVE_ASSIGN_OR_RETURN(gatherer.weights, LineUp(step.weights, inputs, axes));

  Expected expected{ResultType(step, x.type)};
  expected.type.shape = ResultShape(step, axes);
  expected.elements.resize(ElementCount(expected.type.shape));
  const Arithmetic arithmetic = ArithmeticOf(step, x.type);
  const Answer empty = Answer::Exactly(EmptyValue(step, x.type));
  const auto store = [&](int64_t index, const Answer& answer) {
    expected.elements[index] =
        Rounded(answer, arithmetic.result, step.rounding.value_or(Rounding::kNearestEven));
  };

  int64_t group_count = 1;
  for (const AxisGroups& axis : axes) group_count *= std::ssize(axis.outputs);
  Members group;
  if (ActsOnCodes(step, x.type)) group.padding_value = x.type.quantization->zero_point;
  for (int64_t i = 0; i < group_count; ++i) {
    gatherer.Gather(i, group);
    if (std::holds_alternative<Normalize>(step.geometry)) {
      const int64_t inner = InnerSize(axes);
      int64_t index = i / inner * inner * std::ssize(group.elements) + i % inner;
      for (const Answer& answer : Normalized(step, group, arithmetic)) {
        store(index, answer);
        index += inner;
      }
      continue;
    }
    std::optional<Answer> answer;
    if (std::ssize(group.elements) >= std::max<int64_t>(step.min_count, 1)) {
      answer = Fold(step, group, arithmetic);
    }
    if (answer && arithmetic.exact && IsExactOnIntegers(step.fn) &&
        Convert(answer->value, DType::kInt64) != answer->value) {
      return absl::OutOfRangeError("an exact result does not fit int64");
    }
    store(i, answer.value_or(empty));
  }
  return expected;
}

std::string Mismatch(const Expected& expected, const HostTensor& got) {
  if (got.type != expected.type || std::ssize(got.bytes) != ByteSize(got.type)) {
    const auto name = [](const TensorType& type) {
      return ToString(type) + (type.quantization ? " with a scale" : "");
    };
    return absl::StrFormat("the result is %s in %d bytes, but should be %s", name(got.type),
                           got.bytes.size(), name(expected.type));
  }
  const Real stored_nan = Convert(NAN, got.type.dtype);
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t i = got.size(); i-- > 0;) {
    const Answer& answer = expected.elements[i];
    const Real value = got.Get(i);
    const bool is_nan = std::isnan(value) || value == stored_nan;
    if ((answer.low <= value && value <= answer.high) || (answer.may_be_nan && is_nan)) continue;
    ++wrong;
    first = i;
  }
  if (wrong == 0) return "";
  Shape place = got.type.shape;
  for (int64_t a = std::ssize(place) - 1, rest = first; a >= 0; rest /= got.type.shape[a--]) {
    place[a] = rest % got.type.shape[a];
  }
  const Answer& answer = expected.elements[first];
  return absl::StrFormat(
      "%d elements of %s are wrong; the first, at %s, is %.19g but should be %.19g (%.19g to "
      "%.19g)",
      wrong, ToString(got.type), ToString(place), got.Get(first), answer.value, answer.low,
      answer.high);
}

}  // namespace poolserve::test
