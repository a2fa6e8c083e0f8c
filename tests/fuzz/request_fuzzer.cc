// Any request must be refused cleanly, or give what the oracle does. An input is the seed of a
// valid random case, followed by edits to its steps and tensors.

#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <iostream>

#include "kernels/cpu/cpu_backend.h"
#include "tests/support/engine_check.h"
#include "tests/support/oracle.h"
#include "tests/support/random_data.h"

namespace poolserve::test {
namespace {

class Editor {
 public:
  Editor(const uint8_t* data, size_t size) : bytes_(data, size) {}

  Case Make() {
    Case edited = RandomCase(bytes_.ConsumeIntegral<uint32_t>(), {.max_elements = 600});
    for (int edits = 0; edits < 12 && bytes_.remaining_bytes() > 0; ++edits) {
      Step& step = edited.steps[Below(edited.steps.size())];
      HostTensor& input = std::next(edited.inputs.begin(), Below(edited.inputs.size()))->second;
      switch (Below(3)) {
        case 0:
          EditOption(step, edited.inputs);
          break;
        case 1:
          std::visit([&](auto& geometry) { Edit(geometry, edited.inputs); }, step.geometry);
          break;
        default:
          Edit(input, step.fn);
      }
    }
    return edited;
  }

  // The oracle visits every tap, so it cannot follow lengths that only the engine's shortcuts
  // allow.
  bool used_huge_number() const { return used_huge_number_; }

 private:
  int Below(size_t count) {
    return bytes_.ConsumeIntegralInRange<int>(0, static_cast<int>(count) - 1);
  }

  int64_t Integer() {
    if (Below(8) != 0) return Below(16) - 4;
    used_huge_number_ = true;
    return bytes_.PickValueInArray<int64_t>({INT64_MIN, -(int64_t{1} << 32), 1 << 16, INT32_MAX,
                                             int64_t{1} << 32, int64_t{1} << 55, int64_t{1} << 62,
                                             INT64_MAX - 1, INT64_MAX});
  }

  double Number() { return bytes_.PickValueInArray<double>({-1, 0, 0.5, 1, 2, 3, INFINITY, NAN}); }

  template <typename T>
  std::optional<T> Maybe(T value) {
    return Below(4) == 0 ? std::nullopt : std::optional(value);
  }

  std::string Name(const Inputs& inputs) {
    const int choice = Below(inputs.size() + 2) - 2;
    return choice == -2 ? "" : choice == -1 ? "absent" : std::next(inputs.begin(), choice)->first;
  }

  template <typename List>
  void EditList(List& list) {
    const int at = Below(list.size() + 1);
    if (at == std::ssize(list)) return list.push_back(Integer());
    if (Below(4) != 0) {
      list[at] = Integer();
    } else {
      list.erase(list.begin() + at);
    }
  }

  void EditOption(Step& step, const Inputs& inputs) {
    const std::array<std::function<void()>, 13> edits = {
        [&] { step.fn = static_cast<Fn>(Below(kFnNames.size())); },
        [&] { step.mask = Name(inputs); },
        [&] { step.weights = Name(inputs); },
        [&] { step.skip_nan = !step.skip_nan; },
        [&] { step.last_index = !step.last_index; },
        [&] { step.dtype = Maybe(kDTypes[Below(kDTypes.size())].dtype); },
        [&] { step.rounding = Maybe(static_cast<Rounding>(Below(3))); },
        [&] { step.fill = Maybe(Number()); },
        [&] { step.min_count = Integer(); },
        [&] { step.p = Maybe(Number()); },
        [&] { step.eps = Maybe(Number()); },
        [&] { step.correction = Number(); },
        [&] {
          step.geometry = std::array<decltype(step.geometry), 4>{Pool{}, Reduce{}, Segment{},
                                                                 Normalize{}}[Below(4)];
        },
    };
    edits[Below(edits.size())]();
  }

  void Edit(Pool& pool, const Inputs& /*inputs*/) {
    const std::array lists = {&pool.kernel, &pool.strides,     &pool.dilations,
                              &pool.pads,   &pool.output_size, &pool.axes};
    const int choice = Below(lists.size() + 3) - 3;
    if (choice == -3) pool.auto_pad = Maybe(static_cast<AutoPad>(Below(2)));
    if (choice == -2) pool.ceil_mode = !pool.ceil_mode;
    if (choice == -1) pool.count_include_pad = !pool.count_include_pad;
    if (choice >= 0) EditList(*lists[choice]);
  }

  void Edit(Reduce& reduce, const Inputs& /*inputs*/) {
    reduce.keepdims = bytes_.ConsumeBool();
    EditList(reduce.axes);
  }

  void Edit(Segment& segment, const Inputs& inputs) {
    const std::array names = {&segment.offsets, &segment.spans, &segment.indices};
    const int choice = Below(names.size() + 1) - 1;
    if (choice == -1) segment.axis = Integer();
    if (choice >= 0) *names[choice] = Name(inputs);
  }

  void Edit(Normalize& normalize, const Inputs& /*inputs*/) {
    if (bytes_.ConsumeBool()) {
      normalize.axis = Integer();
    } else {
      normalize.keep_first = Maybe(Integer());
    }
  }

  void Edit(HostTensor& tensor, Fn fn) {
    TensorType type = tensor.type;
    const int choice = Below(3);
    if (choice == 0 && !tensor.bytes.empty()) {
      return tensor.Set(Below(tensor.bytes.size() / SizeOf(type.dtype)),
                        Convert(Integer(), type.dtype));
    }
    if (choice == 1) type.dtype = kDTypes[Below(kDTypes.size())].dtype;
    if (choice == 2) EditList(type.shape);
    const absl::StatusOr<int64_t> size = CheckedByteSize(type);
    Random random(Below(256));
    tensor =
        size.ok() && *size > 0 && *size < 20'000 ? RandomData(type, fn, random) : HostTensor{type};
  }

  FuzzedDataProvider bytes_;
  bool used_huge_number_ = false;
};

// The case up to a step, without the inputs that only later steps read.
Case Prefix(const Case& whole, size_t last) {
  Case prefix{{whole.steps.begin(), whole.steps.begin() + last + 1}};
  for (const Step& step : prefix.steps) {
    const auto* cut = std::get_if<Segment>(&step.geometry);
    const Segment segment = cut != nullptr ? *cut : Segment{};
    for (const std::string& name : {std::string("x"), step.mask, step.weights, segment.offsets,
                                    segment.spans, segment.indices}) {
      if (whole.inputs.contains(name)) prefix.inputs[name] = whole.inputs.at(name);
    }
  }
  return prefix;
}

std::string Check(const Case& whole, bool ask_oracle) {
  static const std::unique_ptr<Engine> engine = MakeEngine(
      MakeCpuBackend().value(), {.limits = {.max_output_bytes = 1 << 16, .max_work = 1 << 18}});
  HostTensor x = whole.inputs.at("x");
  for (size_t step = 0; step < whole.steps.size(); ++step) {
    const absl::StatusOr<HostTensor> got = RunCase(*engine, Prefix(whole, step));
    if (absl::IsInvalidArgument(got.status()) || absl::IsResourceExhausted(got.status())) break;
    if (!got.ok() && !absl::IsOutOfRange(got.status())) return got.status().ToString();
    if (ask_oracle) {
      const absl::StatusOr<Expected> expected = Evaluate(whole.steps[step], x, whole.inputs);
      if (expected.status().code() != got.status().code()) {
        return "the status is " + got.status().ToString() + ", not " + expected.status().ToString();
      }
      if (std::string mismatch = got.ok() ? Mismatch(*expected, *got) : ""; !mismatch.empty())
        return mismatch;
    }
    if (!got.ok()) break;
    x = *got;
  }
  return "";
}

}  // namespace
}  // namespace poolserve::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  poolserve::test::Editor editor(data, size);
  const poolserve::test::Case edited = editor.Make();
  const std::string fault = poolserve::test::Check(edited, !editor.used_huge_number());
  if (fault.empty()) return 0;
  std::cerr << fault << "\n" << Describe(edited);
  std::abort();
}
