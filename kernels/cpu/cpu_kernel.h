// One op, prepared for the CPU.

#ifndef POOLSERVE_KERNELS_CPU_CPU_KERNEL_H_
#define POOLSERVE_KERNELS_CPU_CPU_KERNEL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "kernels/core/backend.h"
#include "kernels/cpu/passes.h"
#include "kernels/cpu/recipe.h"
#include "kernels/cpu/tiling.h"

namespace poolserve::cpu {

enum class Schedules : uint8_t { kRowList, kOnePass, kSeparable };

class CpuKernel : public Kernel {
 public:
  // `op` must outlive it. Unless it lists rows, it then needs its passes.
  CpuKernel(const Op& op, const SimdTarget& target, Schedules schedules);

  // For the op's norms with scaling, on the same tiles as `plain`.
  CpuKernel(const CpuKernel& plain, Recipe scaled);

  void SetPasses(absl::InlinedVector<Passes, 3> passes);

  int64_t workspace_bytes() const override;
  double cost() const override;

  const Op& op() const { return tiling_.op(); }
  const SimdTarget& target() const { return *recipe_.target; }
  const Recipe& recipe() const { return recipe_; }
  const Tiling& tiling() const { return tiling_; }
  // Never reused, unlike its address.
  uint64_t id() const { return id_; }

  bool lists_rows() const { return lists_rows_; }
  const Passes& passes(size_t channel) const { return passes_[channel]; }
  bool loops_divide() const { return loops_divide_; }
  bool may_overread() const;
  bool has_results() const { return op().axes[0].size > 0 && result_strides_[0] > 0; }
  // Tiles up to `growth` times larger that give the same bits, for an x that lies in one range.
  // Only where that needs no more cache.
  std::optional<Tiling> GrownTiling(int64_t growth) const;
  // Redoes groups whose powers overflow or vanish. Only for a formula with a root.
  const CpuKernel& scaled() const { return *scaled_; }

  // In elements: of x as stored, of the step's data (which differs under indices), and of the
  // result.
  std::span<const int64_t> x_strides() const { return x_strides_; }
  std::span<const int64_t> data_strides() const { return data_strides_; }
  std::span<const int64_t> result_strides() const { return result_strides_; }

 private:
  Recipe recipe_;
  Tiling tiling_;
  uint64_t id_;
  bool lists_rows_;
  bool loops_divide_ = false;
  absl::InlinedVector<Passes, 3> passes_;
  PerAxis<int64_t> x_strides_;
  PerAxis<int64_t> data_strides_;
  PerAxis<int64_t> result_strides_;
  std::unique_ptr<const CpuKernel> scaled_;
};

// For a row-major array.
PerAxis<int64_t> DenseStrides(PerAxis<int64_t> lengths);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_CPU_KERNEL_H_
