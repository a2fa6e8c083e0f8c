// The calls to fold loops that carry out a channel's passes on a box of one shape.

#ifndef POOLSERVE_KERNELS_CPU_SCHEDULE_H_
#define POOLSERVE_KERNELS_CPU_SCHEDULE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/cpu/arena.h"
#include "kernels/cpu/passes.h"
#include "kernels/cpu/recipe.h"
#include "kernels/cpu/sweep_builder.h"
#include "kernels/cpu/tiling.h"

namespace poolserve::cpu {

class Schedule {
 public:
  // `strides` are those of the box in memory. Gives nothing if a pass needs it more contiguous.
  static std::optional<Schedule> Make(const Op& op, const Channel& channel, const Passes& passes,
                                      const Box& box, std::span<const int64_t> strides,
                                      bool divides);

  bool overreads() const { return steps_.front().sweep.overreads || (rest_ && rest_->overreads()); }
  int64_t table_bytes() const;

  void Run(const Operands& operands, Arena& arena) const;

 private:
  struct Step {
    FoldLoop loop;
    Sweep sweep;
    // In the scratch memory. The first step reads the box instead, and the last writes the result.
    int64_t src;
    int64_t dst;
  };

  explicit Schedule(const Channel& channel) : channel_(&channel) {}

  static std::optional<Schedule> MakeForWholeBox(const Op& op, const Channel& channel,
                                                 const Passes& passes, const Box& box,
                                                 std::span<const int64_t> strides, bool divides);
  void RunSteps(const Operands& operands, std::byte* scratch) const;

  const Loops& NextLoops() const {
    return steps_.empty() ? channel_->first_pass() : *channel_->merge;
  }
  int64_t LastResult() const { return steps_.empty() ? 0 : steps_.back().dst; }
  void Add(FoldLoop loop, Sweep sweep, int64_t src);
  // `window` and `side` are those of the last axis that the pass folds.
  bool AddPass(const Pass& pass, const Dims& dims, const Axis& window, const Box::Side& side);
  bool AddWidening(const Pass& pass, Dims dims, int64_t ahead, const Axis& window,
                   const Box::Side& side);
  void AddLadder(Dims dims, size_t axis, const Axis& window, const Box::Side& side);

  const Channel* channel_;
  std::vector<Step> steps_;
  int64_t scratch_elements_ = 0;
  // The steps run once for each batch of samples, and then `rest_` runs if it is set.
  int64_t batches_ = 1;
  int64_t batch_bytes_ = 0;
  std::unique_ptr<const Schedule> rest_;
};

// What one step along an axis adds to a rank.
int64_t RankStride(const Channel& channel, const Axis& axis);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_SCHEDULE_H_
