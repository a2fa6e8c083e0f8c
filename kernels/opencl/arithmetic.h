// What an op computes, in the kernels' terms.

#ifndef POOLSERVE_KERNELS_OPENCL_ARITHMETIC_H_
#define POOLSERVE_KERNELS_OPENCL_ARITHMETIC_H_

#include "absl/status/statusor.h"
#include "kernels/core/plan.h"
#include "kernels/opencl/params.h"

namespace poolserve::opencl {

// Fills in all but the geometry. Declines the dtypes that need more than a float.
absl::StatusOr<Params> ArithmeticOf(const Op& op);

// Drops a sum's compensation if no term goes through more than `depth` additions, and that is few.
void SimplifySum(double depth, Params& params);

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_ARITHMETIC_H_
