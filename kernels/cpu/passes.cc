#include "kernels/cpu/passes.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace poolserve::cpu {
namespace {

using Method = Pass::Method;

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr int64_t kMostDirectTaps = 64;
constexpr int64_t kMostPermutedTaps = 32;
// No reducer's longest chain is shorter.
constexpr int64_t kMostPermutedRows = 16;
// Rows of this size are each a stream to the prefetcher.
constexpr int64_t kWideRowBytes = 1024;
// Its tables stay in L1.
constexpr int64_t kLongestCentredLine = 2048;
// In vector operations.
constexpr double kRowOverhead = 2;
constexpr double kStripOverhead = 8;
constexpr double kStoreCost = 2;

double Real(int64_t value) { return static_cast<double>(value); }

// Estimates passes over the largest box, which shrinks as its axes are folded.
class CostModel {
 public:
  CostModel(const Tiling& tiling, const Loops& loops)
      : tiling_(tiling), axes_(tiling.op().axes), loops_(loops) {
    lengths_.push_back(1);
    for (size_t i = 1; i < axes_.size(); ++i) {
      lengths_.push_back(std::max<int64_t>(tiling.Extent(i), 1));
      if (!axes_[i].IsKept()) grouped_.push_back(i);
    }
  }

  const PerAxis<size_t>& grouped() const { return grouped_; }
  int64_t Taps(size_t axis) const {
    return tiling_.picks() ? 1 : std::min(tiling_.cut(axis).taps, lengths_[axis]);
  }
  void MarkFolded(size_t axis) {
    lengths_[axis] = Outputs(axis);
    folded_ |= 1U << axis;
  }

  // `loops` are those that will run the pass.
  Pass Cheapest(size_t axis, const Loops& loops) const {
    Pass best = Lanes(axis, 1);
    for (const Pass& other : {Widen(axis), Scan(axis), Runs(axis), Permute(axis, 1, 1),
                              Permute(axis, 1, 2), Ladder(axis)}) {
      if (other.cost < best.cost) best = other;
    }
    if (loops.fold_slid != nullptr && Slide(axis, 1).cost < best.cost) best = Slide(axis, 1);
    return best;
  }

  // `rows` is the number of taps on earlier axes that the pass folds too.
  Pass Lanes(size_t axis, int64_t rows) const {
    const Axis& a = axes_[axis];
    const double inner = Real(Inner(axis));
    const double taps = TypicalTaps(axis) * Real(rows) + kStoreCost;
    const double outputs = Real(Outputs(axis));
    const double edges = Edges(axis);
    const double row = Vectors(inner) * taps + kRowOverhead;
    const double interior =
        a.stride == 1 ? Vectors((outputs - edges) * inner) * taps : (outputs - edges) * row;
    Pass pass =
        Make(Method::kLanes, axis, interior + edges * (row + kStripOverhead) + kRowOverhead);
    pass.streams = StreamsFor(loops_, Inner(axis));
    pass.may_overread = Inner(axis) < loops_.lanes;
    return pass;
  }

  Pass Widen(size_t axis) const {
    constexpr int64_t kLeastWideRows = 8;
    const int64_t fewest = CeilDiv(kWideRowBytes, Inner(axis) * SizeOf(loops_.input));
    const int64_t rows = std::clamp(Taps(axis) / (4 * kLeastWideRows), fewest, 4 * fewest);
    if (!axes_[axis].IsWhole() || fewest < 2 || Inner(axis) <= loops_.lanes / 2 ||
        Taps(axis) < kLeastWideRows * rows) {
      return Make(Method::kWiden, axis, kNever);
    }
    // Its loads are cheaper than those of a narrow row, which wait for each other.
    const double inner = Real(Inner(axis));
    Pass pass = Make(Method::kWiden, axis,
                     0.75 * Vectors(Real(Taps(axis)) * inner) + Real(rows) * Vectors(inner));
    pass.rows = rows;
    pass.streams = StreamsFor(loops_, rows * Inner(axis));
    return pass;
  }

  Pass Scan(size_t axis) const {
    const Axis& a = axes_[axis];
    if (!a.IsWindow() || a.dilation > 1 || a.kernel > kLongestScannedWindow || tiling_.picks() ||
        tiling_.cut(axis).taps < std::min(a.kernel, a.size) || LeastInner(axis) < loops_.lanes) {
      return Make(Method::kScan, axis, kNever);
    }
    const double per_output = 2 * Real(a.stride) + 1 + 2 * kStoreCost;
    Pass pass =
        Make(Method::kScan, axis, Vectors(Real(Inner(axis))) * Real(Outputs(axis)) * per_output);
    pass.may_overread = false;
    return pass;
  }

  Pass Permute(size_t axis, int64_t rows, int64_t vectors) const {
    const Axis& a = axes_[axis];
    const int64_t inner = Inner(axis);
    const int64_t room = vectors * loops_.lanes / inner;
    const int64_t reach = (Taps(axis) - 1) * a.dilation + 1;
    if (inner > loops_.lanes / 2 || reach > room || Taps(axis) > kMostPermutedTaps ||
        a.kind == Axis::Kind::kSegments) {
      return Make(Method::kPermute, axis, kNever);
    }
    const double step = a.IsWindow() ? Real(a.stride) : Real(a.size) / Real(a.outputs);
    const double windows =
        std::min(Real(loops_.lanes / inner), std::floor(Real(room - reach) / step) + 1);
    const bool joins = rows == 1 && a.IsUnpadded() && a.size == Outputs(axis) * a.stride;
    const double blocks = Real(Outputs(axis)) / windows;
    // Only AVX-512 permutes across whole vectors cheaply, and two of them at once.
    const double gather =
        loops_.lanes * SizeOf(loops_.lane) < kMaxVectorBytes ? 2.5 * Real(vectors) : 1.5;
    Pass pass = Make(Method::kPermute, axis,
                     (joins ? blocks : std::ceil(blocks)) *
                         (Real(vectors * rows) + gather * Real(Taps(axis)) + kStoreCost));
    pass.vectors = vectors;
    return pass;
  }

  Pass Slide(size_t axis, int64_t rows) const {
    const Axis& a = axes_[axis];
    const bool halves =
        a.stride == 2 && (a.kernel == 2 || a.kernel == 3) && a.pad_before <= a.kernel - 2;
    const bool centred = a.stride == 1 && (a.kernel == 3 || a.kernel == 5) &&
                         a.pad_before == a.kernel / 2 && a.outputs == a.size &&
                         Outputs(axis) == a.size && a.size <= kLongestCentredLine;
    if (!a.IsWindow() || a.dilation > 1 || !(halves || centred) || Inner(axis) > 1 ||
        Taps(axis) < a.kernel) {
      return Make(Method::kSlide, axis, kNever);
    }
    const bool joins = centred || (rows == 1 && a.kernel == 2 && a.size == 2 * a.outputs);
    const double outputs = Real(Outputs(axis));
    return Make(Method::kSlide, axis,
                (joins ? outputs / Real(loops_.lanes) : Vectors(outputs)) *
                    (Real(a.stride * rows) + 1.5 * Real(a.kernel) + kStoreCost));
  }

  Pass Runs(size_t axis) const {
    const int64_t inner = Inner(axis);
    if (inner > loops_.lanes / 2 || axes_[axis].dilation > 1)
      return Make(Method::kRuns, axis, kNever);
    const double per_vector = Real(loops_.lanes / inner);
    const double across = inner == 1 ? 5 : 6 * std::log2(per_vector) + 4;
    const double outputs = Real(Outputs(axis));
    Pass pass = Make(Method::kRuns, axis,
                     outputs * (std::ceil(TypicalTaps(axis) / per_vector) + across) +
                         (Edges(axis) + (outputs > 1 ? 1 : 0)) * 2 * kStripOverhead);
    pass.may_overread = !axes_[axis].IsWhole() || Taps(axis) < loops_.lanes || inner > 1;
    return pass;
  }

  Pass Ladder(size_t axis) const {
    const Axis& a = axes_[axis];
    const int64_t outputs = Outputs(axis);
    if (!a.IsWindow() || outputs == 1 || tiling_.picks() ||
        (outputs - 1) * a.stride + a.Reach() > 4 * std::max(lengths_[axis], outputs) + 64) {
      return Make(Method::kLadder, axis, kNever);
    }
    const double inner = Real(Inner(axis));
    const double line = Real((outputs - 1) * a.stride + a.Reach()) * inner / Real(loops_.lanes);
    const double radix = Real(LadderRadix(a.kernel));
    const double levels =
        std::max(std::ceil(std::log(Real(a.kernel)) / std::log(radix) - 1e-9), 1.0);
    double last = a.stride == 1 ? Vectors(Real(outputs) * inner) : Real(outputs) * Vectors(inner);
    if (LadderPicks(a, Inner(axis), loops_.lanes)) last = 2 * line;
    const double last_taps = loops_.idempotent ? radix : radix * (levels + 1) / 2;
    return Make(Method::kLadder, axis,
                line * (1 + kStoreCost + (levels - 1) * (radix + kStoreCost)) +
                    last * (last_taps + kStoreCost) + 3 * kStripOverhead);
  }

  int64_t Inner(size_t axis) const {
    int64_t inner = 1;
    for (size_t i = axis + 1; i < lengths_.size(); ++i) inner *= lengths_[i];
    return inner;
  }

 private:
  // Outputs that each need a strip of their own.
  double Edges(size_t axis) const {
    const Axis& a = axes_[axis];
    const Range interior = a.IsWindow() ? a.Interior() : Range{0, 0};
    return Real(std::min(Outputs(axis), a.outputs - (interior.end - interior.begin)));
  }
  int64_t Outputs(size_t axis) const { return tiling_.cut(axis).outputs; }
  // Inner for the smallest box, or less.
  int64_t LeastInner(size_t axis) const {
    int64_t inner = 1;
    for (size_t i = axis + 1; i < axes_.size(); ++i) {
      const int64_t outputs = axes_[i].outputs;
      const bool has_own_length = axes_[i].IsKept() || (folded_ >> i & 1) != 0;
      if (has_own_length) {
        inner *= (outputs - 1) % Outputs(i) + 1;
      } else if (lengths_[i] != axes_[i].size || Outputs(i) != outputs || !axes_[i].IsWindow() ||
                 tiling_.cut(i).taps < axes_[i].kernel) {
        inner *= std::min<int64_t>(axes_[i].size, 1);
      } else {
        inner *= lengths_[i];
      }
    }
    return inner;
  }
  double Vectors(double elements) const { return std::ceil(elements / Real(loops_.lanes)); }

  double TypicalTaps(size_t axis) const {
    const Axis& a = axes_[axis];
    if (a.kind != Axis::Kind::kSegments) return Real(Taps(axis));
    return std::min(Real(Taps(axis)), Real(a.size) / Real(std::max<int64_t>(a.outputs, 1)));
  }

  Pass Make(Method method, size_t axis, double cost_of_a_line) const {
    for (size_t i = 1; i < axis; ++i) cost_of_a_line *= Real(lengths_[i]);
    return {.method = method, .axes = 1U << axis, .cost = cost_of_a_line};
  }

  const Tiling& tiling_;
  std::span<const Axis> axes_;
  const Loops& loops_;
  PerAxis<int64_t> lengths_;
  PerAxis<size_t> grouped_;
  uint32_t folded_ = 0;
};

// `make` gives the pass along the last grouped axis, from the taps on the others.
template <class MakePass>
absl::StatusOr<Passes> OnePass(const Tiling& tiling, const Channel& channel, MakePass make) {
  CostModel model(tiling, channel.first_pass());
  if (model.grouped().size() < 2) {
    return absl::FailedPreconditionError("the step groups fewer than two axes");
  }
  double rows = 1;
  uint32_t axes = 0;
  for (const size_t axis : model.grouped()) {
    if (axis == model.grouped().back()) break;
    rows *= Real(model.Taps(axis));
    axes |= 1U << axis;
    model.MarkFolded(axis);
  }
  if (rows > kMostPermutedRows)
    return absl::FailedPreconditionError("the window has too many rows");
  absl::StatusOr<Pass> pass = make(model, model.grouped().back(), static_cast<int64_t>(rows));
  if (!pass.ok()) return pass.status();
  pass->axes |= axes;
  double separable = 0;
  for (const Pass& each : SeparablePasses(tiling, channel)) separable += each.cost;
  // One pass also overlaps its reads with its writes, and needs no scratch.
  if (pass->cost > 1.25 * separable) {
    return absl::FailedPreconditionError("a pass for each axis does less work");
  }
  return Passes{*pass};
}

}  // namespace

Passes SeparablePasses(const Tiling& tiling, const Channel& channel) {
  CostModel model(tiling, channel.first_pass());
  PerAxis<size_t> order = model.grouped();
  if (order.empty()) return {Pass{}};
  // Outer axes fold at full width and leave less for the inner ones. Only long runs do better.
  const size_t last = order.back();
  if (model.Cheapest(last, channel.first_pass()).method == Method::kRuns &&
      model.Taps(last) * model.Inner(last) >= 4 * channel.merge->lanes) {
    std::rotate(order.begin(), order.end() - 1, order.end());
  }
  Passes passes;
  for (const size_t axis : order) {
    passes.push_back(model.Cheapest(axis, passes.empty() ? channel.first_pass() : *channel.merge));
    model.MarkFolded(axis);
  }
  return passes;
}

absl::StatusOr<Passes> DirectPass(const Tiling& tiling, const Channel& channel) {
  return OnePass(tiling, channel,
                 [](const CostModel& model, size_t axis, int64_t rows) -> absl::StatusOr<Pass> {
                   if (rows * model.Taps(axis) <= kMostDirectTaps) return model.Lanes(axis, rows);
                   return absl::FailedPreconditionError("the window has too many taps");
                 });
}

absl::StatusOr<Passes> SlidePass(const Tiling& tiling, const Channel& channel) {
  if (channel.first_pass().fold_slid == nullptr) {
    return absl::FailedPreconditionError("it is not compiled for this function and dtype");
  }
  return OnePass(tiling, channel,
                 [](const CostModel& model, size_t axis, int64_t rows) -> absl::StatusOr<Pass> {
                   if (const Pass pass = model.Slide(axis, rows); pass.cost < kNever) return pass;
                   return absl::FailedPreconditionError(
                       "the innermost axis has no windows of 2 or 3 at a stride of 2, nor centred "
                       "ones of 3 or 5");
                 });
}

absl::StatusOr<Passes> PermutePass(const Tiling& tiling, const Channel& channel) {
  return OnePass(tiling, channel,
                 [](const CostModel& model, size_t axis, int64_t rows) -> absl::StatusOr<Pass> {
                   const Pass pass = std::ranges::min(
                       model.Permute(axis, rows, 1), model.Permute(axis, rows, 2), {}, &Pass::cost);
                   if (pass.cost < kNever) return pass;
                   return absl::FailedPreconditionError("a window's row does not fit two vectors");
                 });
}

bool LadderPicks(const Axis& window, int64_t inner, int64_t lanes) {
  return window.stride > 1 && window.stride <= lanes / 2 / inner;
}

int64_t LadderRadix(int64_t kernel) {
  const double levels = std::max(std::ceil(std::log(Real(kernel)) / std::log(5.5)), 1.0);
  return std::max<int64_t>(std::llround(std::ceil(std::pow(Real(kernel), 1 / levels) - 1e-9)), 2);
}

int64_t StreamsFor(const Loops& loops, int64_t width) {
  // More fields make it dearer to join partial results.
  return width * SizeOf(loops.input) >= kWideRowBytes ? kStreams * loops.fields : kNeighbouringRows;
}

}  // namespace poolserve::cpu
