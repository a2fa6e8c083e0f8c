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
constexpr double kSinglePassShare = 0.85;
constexpr double kShiftedLoadCost = 1.3;  // Some span two cache lines.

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
    for (const Pass& other :
         {Widen(axis), Scan(axis), Runs(axis), Permute(axis, 1), Ladder(axis)}) {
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

  Pass Permute(size_t axis, int64_t rows) const {
    return std::min(
        {Permute(Method::kPermute, axis, rows, 1), Permute(Method::kPermute, axis, rows, 2),
         Permute(Method::kPick, axis, rows, 1), Permute(Method::kPick, axis, rows, 2)},
        [](const Pass& a, const Pass& b) { return a.cost < b.cost; });
  }

  Pass Permute(Method method, size_t axis, int64_t rows, int64_t vectors) const {
    const Axis& a = axes_[axis];
    const int64_t inner = Inner(axis);
    const bool picks = method == Method::kPick;
    const int64_t gathered = picks ? 1 : Taps(axis);
    const int64_t loaded = picks ? rows * Taps(axis) : rows;
    const int64_t room = vectors * loops_.lanes / inner;
    const int64_t reach = (gathered - 1) * a.dilation + 1;
    if (inner > loops_.lanes / 2 || reach > room || gathered > kMostPermutedTaps ||
        loaded > kMostPermutedRows || a.kind == Axis::Kind::kSegments ||
        (picks && (Edges(axis) > 0 || Taps(axis) < a.kernel))) {
      return Make(method, axis, kNever);
    }
    const double step = a.IsWindow() ? Real(a.stride) : Real(a.size) / Real(a.outputs);
    const double windows =
        std::min(Real(loops_.lanes / inner), std::floor(Real(room - reach) / step) + 1);
    const bool joins = rows == 1 && a.IsUnpadded() && a.size == Outputs(axis) * a.stride;
    const double blocks = Real(Outputs(axis)) / windows;
    // Only AVX-512 permutes across whole vectors cheaply, and two of them at once.
    const double gather =
        loops_.lanes * SizeOf(loops_.lane) < kMaxVectorBytes ? 2.5 * Real(vectors) : 1.5;
    Pass pass = Make(method, axis,
                     (joins ? blocks : std::ceil(blocks)) *
                         (Real(vectors * loaded) * (picks ? kShiftedLoadCost : 1) +
                          gather * Real(gathered) + kStoreCost));
    pass.vectors = vectors;
    return pass;
  }

  Pass Slide(size_t axis, int64_t rows) const {
    const Axis& a = axes_[axis];
    const bool halves = a.kernel == 3 ? a.stride == 2 && a.pad_before <= 1
                                      : (a.kernel == 2 || a.kernel == 4) && a.stride == a.kernel &&
                                            a.pad_before == 0;
    const bool centred = a.stride == 1 && (a.kernel == 2 || a.kernel == 3 || a.kernel == 5) &&
                         a.pad_before == (a.kernel - 1) / 2 && a.outputs == a.size &&
                         Outputs(axis) == a.size && a.size <= kLongestCentredLine;
    if (!a.IsWindow() || a.dilation > 1 || !(halves || centred) || Inner(axis) > 1 ||
        Taps(axis) < a.kernel) {
      return Make(Method::kSlide, axis, kNever);
    }
    const bool joins =
        centred || (rows == 1 && a.kernel == a.stride && a.size == a.kernel * a.outputs);
    const double outputs = Real(Outputs(axis));
    // Only the rows of a square window are unrolled.
    const double loads = Real(a.stride * rows + (rows == a.kernel ? 0 : rows - 1));
    return Make(Method::kSlide, axis,
                (joins ? outputs / Real(loops_.lanes) : Vectors(outputs)) *
                    (loads + 1.5 * Real(a.kernel) + kStoreCost));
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

// Passes that fold the last grouped axis together with the taps on those before it.
struct FusedPasses {
  Passes first;  // Along the axes that are left out of it.
  Pass direct;
  Pass permute;
  Pass slide;
};

FusedPasses Fuse(const Tiling& tiling, const Channel& channel, size_t left_out) {
  CostModel model(tiling, channel.first_pass());
  FusedPasses fused;
  double rows = 1;
  uint32_t axes = 0;
  for (size_t i = 0; i + 1 < model.grouped().size(); ++i) {
    const size_t axis = model.grouped()[i];
    if (i < left_out) {
      fused.first.push_back(model.Cheapest(axis, i == 0 ? channel.first_pass() : *channel.merge));
    } else {
      rows *= Real(model.Taps(axis));
      axes |= 1U << axis;
    }
    model.MarkFolded(axis);
  }
  fused.direct.cost = fused.permute.cost = fused.slide.cost = kNever;
  if (rows > kMostPermutedRows) return fused;
  const size_t last = model.grouped().back();
  const auto count = static_cast<int64_t>(rows);
  if (count * model.Taps(last) <= kMostDirectTaps) fused.direct = model.Lanes(last, count);
  // Loads of part of a vector cover too little memory to keep it busy.
  if (model.Inner(last) < channel.merge->lanes && tiling.op().axes[last].stride > 1)
    fused.direct.cost *= 1.5;
  fused.permute = model.Permute(last, count);
  if ((left_out == 0 ? channel.first_pass() : *channel.merge).fold_slid != nullptr) {
    fused.slide = model.Slide(last, count);
  }
  for (Pass* pass : {&fused.direct, &fused.permute, &fused.slide}) pass->axes |= axes;
  return fused;
}

double CostOf(const Passes& passes) {
  double cost = 0;
  for (const Pass& pass : passes) cost += pass.cost;
  return cost;
}

absl::StatusOr<Passes> FusedWith(const Tiling& tiling, const Channel& channel,
                                 Pass FusedPasses::*loop, const char* why_never) {
  const auto grouped =
      static_cast<size_t>(std::ranges::count(tiling.op().axes, false, &Axis::IsKept));
  if (grouped < 2) return absl::FailedPreconditionError("the step groups fewer than two axes");
  Passes best;
  double best_cost = kNever;
  double rival_cost = kNever;
  for (size_t left_out = 0; left_out + 2 <= grouped; ++left_out) {
    const FusedPasses fused = Fuse(tiling, channel, left_out);
    // A single pass also overlaps its reads with its writes, and needs no scratch.
    const auto total = [&](const Pass& pass) {
      return (CostOf(fused.first) + pass.cost) * (left_out == 0 ? kSinglePassShare : 1);
    };
    rival_cost =
        std::min({rival_cost, total(fused.direct), total(fused.permute), total(fused.slide)});
    if (total(fused.*loop) < best_cost) {
      best_cost = total(fused.*loop);
      best = fused.first;
      best.push_back(fused.*loop);
    }
  }
  if (best.empty()) return absl::FailedPreconditionError(why_never);
  if (best_cost > std::min(rival_cost, CostOf(SeparablePasses(tiling, channel)))) {
    return absl::FailedPreconditionError("another algorithm does less work");
  }
  return best;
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

absl::StatusOr<Passes> DirectPasses(const Tiling& tiling, const Channel& channel) {
  return FusedWith(tiling, channel, &FusedPasses::direct, "the window has too many taps");
}

absl::StatusOr<Passes> SlidePasses(const Tiling& tiling, const Channel& channel) {
  return FusedWith(
      tiling, channel, &FusedPasses::slide,
      "it is compiled only for the windows, functions and dtypes of common pooling layers");
}

absl::StatusOr<Passes> PermutePasses(const Tiling& tiling, const Channel& channel) {
  return FusedWith(tiling, channel, &FusedPasses::permute,
                   "the window has too many rows, or a row does not fit two vectors");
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
  return width * SizeOf(loops.input) >= kWideRowBytes ? int64_t{kStreams} * loops.fields
                                                      : kNeighbouringRows;
}

}  // namespace poolserve::cpu
