#include "kernels/cpu/cpu_backend.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/cpu/cpu_execution.h"
#include "kernels/cpu/cpu_kernel.h"
#include "kernels/cpu/row_list.h"

namespace poolserve {
namespace cpu {
namespace {

using Prepared = absl::StatusOr<std::unique_ptr<const Kernel>>;

Prepared PrepareRowList(const Op& op, const SimdTarget& target) {
  auto kernel = std::make_unique<const CpuKernel>(op, target, Schedules::kRowList);
  POOLSERVE_RETURN_IF_ERROR(CheckListsRows(*kernel));
  return kernel;
}

// `choose` gives the passes of the first channel, or declines. Other channels follow if they can.
template <Schedules kSchedules, auto choose>
Prepared PreparePasses(const Op& op, const SimdTarget& target) {
  auto kernel = std::make_unique<CpuKernel>(op, target, kSchedules);
  absl::InlinedVector<Passes, 3> all;
  for (const Channel& channel : kernel->recipe().channels) {
    const absl::StatusOr<Passes> passes = choose(kernel->tiling(), channel);
    if (!passes.ok() && all.empty()) return passes.status();
    all.push_back(passes.ok() ? *passes : SeparablePasses(kernel->tiling(), channel));
  }
  kernel->SetPasses(std::move(all));
  return kernel;
}

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(const SimdTarget& target) : target_(target) {
    const auto add = [&](const char* name, Prepared (*prepare)(const Op&, const SimdTarget&)) {
      algorithms_.push_back(
          {name, [prepare, &target](const Op& op) { return prepare(op, target); }});
    };
    add("row_list", PrepareRowList);
    add("slide_window", PreparePasses<Schedules::kOnePass, SlidePasses>);
    add("permute_window", PreparePasses<Schedules::kOnePass, PermutePasses>);
    add("direct_window", PreparePasses<Schedules::kOnePass, DirectPasses>);
    add("separable", PreparePasses<Schedules::kSeparable, SeparablePasses>);
  }

  const std::string& name() const override { return name_; }
  std::string description() const override { return absl::StrCat("CPU with ", target_.name); }
  std::span<const Algorithm> algorithms() const override { return algorithms_; }

  // A batch answers when its last request is done, so it is kept to some tens of microseconds.
  double max_batch_cost() const override { return 1 << 20; }

  std::unique_ptr<Execution> Start(std::span<Job* const> jobs, BufferPool& pool,
                                   int threads) override {
    return StartCpuExecution(jobs, pool, threads);
  }

 private:
  const std::string name_ = "cpu";
  const SimdTarget& target_;
  std::vector<Algorithm> algorithms_;
};

}  // namespace
}  // namespace cpu

std::vector<std::string> SupportedSimdTargets() {
  std::vector<std::string> names;
  for (const cpu::SimdTarget& target : cpu::SimdTargets()) names.push_back(target.name);
  return names;
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const std::string& simd_target) {
  for (const cpu::SimdTarget& target : cpu::SimdTargets()) {
    if (simd_target.empty() || target.name == simd_target) {
      return std::make_unique<cpu::CpuBackend>(target);
    }
  }
  return absl::FailedPreconditionError(
      absl::StrCat("this processor and build have no SIMD target \"", absl::CHexEscape(simd_target),
                   "\"; use ", absl::StrJoin(SupportedSimdTargets(), ", ")));
}

}  // namespace poolserve
