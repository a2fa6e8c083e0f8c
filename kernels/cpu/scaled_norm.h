// The slow and sure way to a norm, for the rare group whose powers overflow or vanish.

#ifndef POOLSERVE_KERNELS_CPU_SCALED_NORM_H_
#define POOLSERVE_KERNELS_CPU_SCALED_NORM_H_

#include <cstdint>

#include "kernels/cpu/op_data.h"

namespace poolserve::cpu {

// A product, because it may be out of a double's range.
struct Norm {
  double scale;
  double factor;
};

// The op's l2, lp or power_mean for the one output of `tile`, with its powers taken relative to the
// largest magnitude. For normalize it is at least eps.
Norm ScaledNorm(const OpData& data, const TileGrid& grid, const Tile& tile, Arena& arena);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_SCALED_NORM_H_
