#include "kernels/opencl/algorithms.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/core/status_macros.h"
#include "kernels/opencl/arithmetic.h"
#include "kernels/opencl/fold_passes.h"
#include "kernels/opencl/window_passes.h"

namespace poolserve::opencl {
namespace {

using AddPasses = absl::Status (*)(const Op&, Params, const DeviceLimits&, DeviceKernel&);

// In doubles, which do not overflow.
struct Extents {
  double stored = 1;   // Elements of x.
  double grouped = 1;  // The same, unless they are read through indices.
  double results = 1;
  double farthest = 0;  // A bound on the positions that are worked out along any one axis.
};

Extents ExtentsOf(const Op& op) {
  Extents extents;
  for (size_t i = 0; i < op.axes.size(); ++i) {
    const Axis& axis = op.axes[i];
    const auto size = static_cast<double>(axis.size);
    const auto outputs = static_cast<double>(axis.outputs);
    extents.grouped *= size;
    extents.stored *= i == 1 && op.segments ? static_cast<double>(op.segments->table_rows) : size;
    extents.results *= i == 1 && op.normalize ? static_cast<double>(axis.kernel) : outputs;
    const double farthest = axis.kind == Axis::Kind::kAdaptive
                                ? (outputs + 1) * (size + 1)
                                : size + outputs * static_cast<double>(axis.stride) +
                                      2 * static_cast<double>(axis.Reach());
    if (!axis.IsKept()) extents.farthest = std::max(extents.farthest, farthest);
  }
  return extents;
}

absl::StatusOr<std::unique_ptr<const Kernel>> Prepare(const Op& op, const DeviceLimits& limits,
                                                      AddPasses add_passes) {
  // Below 2^31 by more than a launch can overshoot its last item.
  constexpr double kNarrowLimit = 0x1p31 - 0x1p24;
  POOLSERVE_ASSIGN_OR_RETURN(const Params params, ArithmeticOf(op));
  const Extents extents = ExtentsOf(op);
  auto kernel = std::make_unique<DeviceKernel>();
  if (extents.results == 0) return kernel;
  if (extents.farthest >= 0x1p62) return absl::FailedPreconditionError("an axis is too long");
  kernel->samples = op.axes[0].size;
  kernel->work = extents.results;
  kernel->narrow = std::max({extents.stored, extents.grouped, extents.results, extents.farthest,
                             static_cast<double>(op.MaxGroupSize())}) < kNarrowLimit;
  POOLSERVE_RETURN_IF_ERROR(add_passes(op, params, limits, *kernel));
  const double bytes = extents.stored * static_cast<double>(SizeOf(op.x_dtype)) +
                       extents.results * static_cast<double>(SizeOf(op.result_dtype)) +
                       static_cast<double>(kernel->workspace_bytes());
  if (bytes > static_cast<double>(limits.max_buffer_bytes)) {
    return absl::FailedPreconditionError(
        absl::StrCat("its data does not fit the device's largest buffer, of ",
                     limits.max_buffer_bytes, " bytes"));
  }
  return kernel;
}

}  // namespace

std::vector<Algorithm> MakeAlgorithms(const DeviceLimits& limits) {
  const auto algorithm = [&](const char* name, AddPasses add_passes) {
    return Algorithm{name, [=](const Op& op) { return Prepare(op, limits, add_passes); }};
  };
  return {algorithm("strip", AddStripPass), algorithm("local_tile", AddTilePass),
          algorithm("direct", AddDirectPass), algorithm("work_group", AddWorkGroupPass),
          algorithm("two_stage", AddTwoStagePasses)};
}

}  // namespace poolserve::opencl
