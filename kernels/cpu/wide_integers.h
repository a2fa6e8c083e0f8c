// Integer results past 64 bits. The wrapped value has the low bits exactly, and a float estimate of
// the same fold is close enough to tell the rest.

#ifndef POOLSERVE_KERNELS_CPU_WIDE_INTEGERS_H_
#define POOLSERVE_KERNELS_CPU_WIDE_INTEGERS_H_

#include <cstdint>

#include "kernels/cpu/finish.h"

namespace poolserve::cpu {

// Whether a sum or product, of a group that is not empty, leaves int64.
bool AnyOverflows(const Recipe& recipe, const Folded& folded, int64_t count);

// Means of int64 sums, rounded once. For a bool result they are 0 only if the sum is.
void DivideWideSums(const Recipe& recipe, const Folded& folded, int64_t* means, int64_t count);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_WIDE_INTEGERS_H_
