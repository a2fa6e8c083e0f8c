// Takes tiles from their elements to their results.

#ifndef POOLSERVE_KERNELS_CPU_TILE_RUNNER_H_
#define POOLSERVE_KERNELS_CPU_TILE_RUNNER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/cpu/box_program.h"
#include "kernels/cpu/op_data.h"
#include "kernels/cpu/states.h"

namespace poolserve::cpu {

// For one tile, on one thread. Chunks are merged as a binary tree whose left subtrees are complete.
// So a run of 2^n chunks that starts at a multiple of 2^n can be folded apart, with the same bits.
class TileRunner {
 public:
  TileRunner(const OpData& data, const TileGrid& grid, const Tile& tile, Arena& arena);

  absl::Status Run();

  // The same in two stages: runs of chunks are folded, and then those parts are finished together.
  // Normalize writes only the results that lie in `chunks`.
  void FoldPart(Range chunks, std::byte* states);
  absl::Status FinishParts(std::span<const std::byte* const> parts, Range chunks);

 private:
  // A product, because it may be out of a double's range.
  struct Norm {
    double scale;
    double factor;
  };

  using Leaf = absl::FunctionRef<void(int64_t, std::byte*)>;

  void FoldTree(Range leaves, Leaf leaf, std::byte* states);
  absl::Status Finish(const std::byte* states, Range chunks);
  Folded FoldedAt(const std::byte* states, int64_t output) const;
  // Calls redo(i, norm) for those of `count` groups from `output` whose powers cannot be trusted.
  void RedoNorms(const Folded& folded, int64_t output, int64_t count,
                 absl::FunctionRef<void(int64_t, Norm)> redo);
  void Normalize(const std::byte* states, Range chunks);
  // Divides by `norms`, and then by `factors` if there are any.
  void DivideBox(const Box& box, DType dtype, const std::byte* norms, const std::byte* factors);

  const OpData& data_;
  const CpuKernel& kernel_;
  const Recipe& recipe_;
  const TileGrid& grid_;
  const Tile& tile_;
  Arena& arena_;
  const StateLayout layout_;
  std::shared_ptr<const BoxProgram> program_;  // Of any chunk: they share what finishing needs.
  const double* scaled_powers_ = nullptr;      // Folded when a group first needs them.
};

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_TILE_RUNNER_H_
