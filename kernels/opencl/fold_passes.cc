#include "kernels/opencl/fold_passes.h"

#include <algorithm>
#include <bit>

#include "kernels/opencl/arithmetic.h"
#include "kernels/opencl/vector_layout.h"

namespace poolserve::opencl {
namespace {

// Counts of parts, workers and taps are powers of two here, and are given by their exponents. None
// depends on the number of samples, so neither does the order of a sum.

// A large GPU holds about this many work items at once.
constexpr int kFullDeviceBits = 18;
// The taps that repay a work item's set-up, and those that repay a second launch.
constexpr int kUsefulTapBits = 4;
constexpr int kSecondStageTapBits = 6;
// A warp, and the work items whose loads fill a cache line.
constexpr int kWarpBits = 5;
constexpr int kLineBits = 3;
constexpr int kMostSplitBits = 12;
constexpr int kMostDirectTapBits = 16;
// Bounds a work item's registers, and a work-group's local memory.
constexpr int kMostStateWords = 32;

int FloorBits(int64_t n) { return n < 1 ? 0 : static_cast<int>(std::bit_width<uint64_t>(n)) - 1; }
int CeilBits(int64_t n) { return n < 2 ? 0 : FloorBits(n - 1) + 1; }

int64_t MostTaps(const Axis& axis) { return std::min(axis.kernel, axis.size); }

// The lengths of segments are data, so they are taken to be alike.
int64_t LikelyTaps(const Axis& axis) {
  if (axis.kind != Axis::Kind::kSegments) return MostTaps(axis);
  return CeilDiv(axis.size, std::max<int64_t>(axis.outputs, 1));
}

class FoldPlanner {
 public:
  FoldPlanner(const Op& op, const Params& params, const DeviceLimits& limits)
      : op_(op), params_(params), limits_(limits), layout_(WidestLayout(op, MostLanes(params))) {
    layout_.WriteTo(params_);
    if (op.segments && op.segments->indices) params_.table_rows = op.segments->table_rows;
    params_.workers_adjacent = layout_.columns == 1;
    int64_t taps = 1;
    for (const Axis& axis : layout_.axes) taps *= LikelyTaps(axis);
    tap_bits_ = CeilBits(taps);
  }

  int tap_bits() const { return tap_bits_; }

  // Into how many parts a group is best cut.
  int PartBits() const {
    const int to_fill_device = std::max(kFullDeviceBits - FloorBits(layout_.Items()), 0);
    const int bits = std::min(std::max(tap_bits_ - kUsefulTapBits, 0), to_fill_device);
    // Along a row, neighbours must share an output for their loads to be coalesced.
    const int row_bits = FloorBits(LikelyTaps(layout_.axes.back()));
    return params_.workers_adjacent ? std::max(bits, std::min(row_bits - 2, kLineBits)) : bits;
  }

  // How many of those parts one work-group can take, leaving it a warp's width of columns.
  int MostWorkerBits() const {
    return std::max(
        FloorBits(limits_.max_group_size) - std::min(CeilBits(layout_.columns), kWarpBits), 0);
  }

  void AddPasses(int worker_bits, int split_bits, DeviceKernel& kernel) {
    params_.traits.cooperates = worker_bits + split_bits > 0;
    params_.worker_bits = static_cast<uint8_t>(worker_bits);
    params_.split_bits = static_cast<uint8_t>(split_bits);
    const int combine_bits = CombineWorkerBits(split_bits);
    const double serial = DealTaps(worker_bits + split_bits);
    SimplifySum(serial + layout_.lane_group + worker_bits + combine_bits +
                    (1 << (split_bits - combine_bits)),
                params_);
    const Pass fold{Source::kFold, params_, limits_.max_group_size};
    kernel.passes.push_back(fold);

    const int64_t groups = kernel.samples * params_.items * fold.OutputLanes();
    if (split_bits > 0) {
      Pass& combine = kernel.passes.emplace_back(fold);
      combine.source = Source::kCombine;
      combine.params.worker_bits = static_cast<uint8_t>(combine_bits);
      const int state_bytes = 4 * StateWords(params_.traits.reducer, params_.traits.extras);
      kernel.partial_bytes = (groups << split_bits) * state_bytes;
    }
    if (op_.normalize) {
      kernel.norm_bytes = groups * 2 * int64_t{sizeof(float)};
      kernel.passes.push_back(NormalizePass());
    }
    auto taps = static_cast<double>(groups * layout_.lane_group);
    for (const Axis& axis : layout_.axes) taps *= static_cast<double>(LikelyTaps(axis));
    kernel.work += taps;
  }

 private:
  static int MostLanes(const Params& params) {
    const int words = StateWords(params.traits.reducer, params.traits.extras);
    return 1 << FloorBits(kMostStateWords / words);
  }

  int CombineWorkerBits(int split_bits) const {
    const int outputs = CeilBits(params_.items * layout_.lanes / layout_.lane_group);
    const int most = FloorBits(limits_.max_group_size) - std::min(outputs, kLineBits);
    return std::max(std::min(split_bits - 2, most), 0);
  }

  // Shares the bits of a part's number among the axes. Returns the most taps that a part gets.
  double DealTaps(int bits) {
    const int rank = params_.traits.rank;
    const auto deal = [&](auto wanted) {
      for (int a = rank - 1; a >= 0; --a) {
        uint8_t& given = params_.axes[a].part_bits;
        const int more = std::clamp(wanted(LikelyTaps(layout_.axes[a]), a) - given, 0, bits);
        given += more;
        bits -= more;
      }
    };
    // If the other axes can take the rest, the last keeps a few taps for each part to load
    // together.
    deal([&](int64_t taps, int a) {
      if (a < rank - 1) return FloorBits(taps);
      return std::max(FloorBits(taps) - 2,
                      params_.workers_adjacent ? std::min(CeilBits(taps), kLineBits) : 0);
    });
    deal([](int64_t taps, int) { return CeilBits(taps); });
    params_.axes[rank - 1].part_bits += bits;

    double serial = 1;
    uint8_t next_bit = 0;
    for (int a = rank - 1; a >= 0; --a) {
      AxisParams& axis = params_.axes[a];
      axis.first_part_bit = next_bit;
      next_bit += axis.part_bits;
      serial *= static_cast<double>(CeilDiv(MostTaps(layout_.axes[a]), 1 << axis.part_bits));
    }
    return serial;
  }

  // Its one axis has an output for each element that is kept.
  Pass NormalizePass() const {
    VectorLayout layout = layout_;
    layout.axes[0].outputs = layout.axes[0].kernel;
    Pass pass{Source::kNormalize, params_, limits_.max_group_size};
    layout.WriteTo(pass.params);
    pass.params.traits.cooperates = pass.params.worker_bits = pass.params.split_bits = 0;
    return pass;
  }

  const Op& op_;
  Params params_;
  const DeviceLimits& limits_;
  const VectorLayout layout_;
  int tap_bits_;
};

}  // namespace

absl::Status AddDirectPass(const Op& op, Params params, const DeviceLimits& limits,
                           DeviceKernel& kernel) {
  FoldPlanner planner(op, params, limits);
  if (planner.tap_bits() > kMostDirectTapBits) {
    return absl::FailedPreconditionError("a group is too long for one work item");
  }
  if (planner.PartBits() > 0) kernel.why_not = "a group is long enough for work items to share";
  planner.AddPasses(0, 0, kernel);
  return absl::OkStatus();
}

absl::Status AddWorkGroupPass(const Op& op, Params params, const DeviceLimits& limits,
                              DeviceKernel& kernel) {
  FoldPlanner planner(op, params, limits);
  const int worker_bits = std::min(std::max(planner.PartBits(), 1), planner.MostWorkerBits());
  if (planner.PartBits() > worker_bits && planner.tap_bits() - worker_bits > kSecondStageTapBits) {
    kernel.why_not = "a group is long enough for work-groups to share";
  }
  planner.AddPasses(worker_bits, 0, kernel);
  return absl::OkStatus();
}

absl::Status AddTwoStagePasses(const Op& op, Params params, const DeviceLimits& limits,
                               DeviceKernel& kernel) {
  FoldPlanner planner(op, params, limits);
  const int worker_bits = std::clamp(planner.PartBits() - 1, 0, planner.MostWorkerBits());
  planner.AddPasses(worker_bits, std::clamp(planner.PartBits() - worker_bits, 1, kMostSplitBits),
                    kernel);
  return absl::OkStatus();
}

}  // namespace poolserve::opencl
