// What the host tells the kernels. Compiled as C++, and as the start of every OpenCL C program.

#ifndef POOLSERVE_KERNELS_OPENCL_PARAMS_H_
#define POOLSERVE_KERNELS_OPENCL_PARAMS_H_

#ifdef __cplusplus
#include <cstdint>
namespace poolserve::opencl {
#else
typedef uchar uint8_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
#endif

enum { kMaxAxes = 8, kMaxLanes = 16 };
// A work item of strip.cl computes this many rows of outputs, each at most this many lanes wide.
enum { kStripRows = 4, kMaxStripLanes = 8 };

// These three follow DType, Axis::Kind and Rounding.
enum { kBool, kI8, kU8, kI16, kU16, kI32, kI64, kF16, kBf16, kF32, kF64 };
enum { kWindow, kAdaptive, kSegments };
enum { kNearestEven, kNearestAway, kTowardZero };

// A function is a term for each element, a reducer that merges terms, and a formula at the end.
enum { kValue, kNegated, kMagnitude, kSquare, kIsNonzero, kIsZero, kAtLeastEps };
enum {
  kMaximum,
  kPlainSum,  // For few terms, or integers whose sum a float holds.
  kCompensatedSum,
  kIntegerSum,
  kProduct,
  kIntegerProduct,
  kArgument,
  kPick,
  kMoments,
  kScaledPowers,
  kScaledExponentials
};
enum { kAsIs, kMean, kOverRootOfCount, kLogarithm, kRoot, kCount, kNormalizer };

// Run-time values in a general program, and constants in a specialized one.
struct Traits {
  uint8_t term;
  uint8_t reducer;
  uint8_t formula;
  uint8_t power;  // The exponent if it is 1, 2 or 3, which need no pow(). Otherwise 0.
  uint8_t x_type;
  uint8_t result_type;
  uint8_t rank;        // The axes between the samples and the columns.
  uint8_t lanes;       // Neighbouring elements that a work item loads at once.
  uint8_t lane_group;  // How many of those belong to one output.
  uint8_t extras;      // There is a mask, weights, skip_nan or a scale.
  uint8_t cooperates;  // Several work items share an output.
  uint8_t window_rows, window_cols, row_stride;  // For strip.cl alone.
  uint8_t unused[2];
};

// Below 2^31, n / value is (mul_hi(n, magic) + n) >> shift.
struct Divisor {
  int64_t value;
  uint32_t magic;
  uint32_t shift;
};

struct AxisParams {
  struct Divisor outputs;
  int64_t size;
  int64_t kernel_size;
  int64_t stride;
  int64_t dilation;
  int64_t pad_before;
  int64_t pad_after;
  int64_t index_stride;
  int32_t kind;
  // A group's taps are dealt out to parts. These bits of a part's number deal this axis.
  uint8_t first_part_bit;
  uint8_t part_bits;
  uint8_t unused[2];
};

// The lengths of a tile of the planes [samples, rows, cols, columns], and how many there are.
struct TileParams {
  struct Divisor in_rows, in_cols, out_rows, out_cols, columns;
  int64_t samples;
  int64_t tiles_down, tiles_across, tiles_deep;
};

// The same for every request of a launch. It is passed by value, and has no padding.
struct Params {
  struct Traits traits;
  struct AxisParams axes[kMaxAxes];
  struct Divisor columns;  // The kept length after the last axis, in vectors of `lanes`.
  struct Divisor strips;   // Down a plane.
  struct TileParams tile;
  int64_t items;       // For each sample: vectors of outputs, strips or tiles.
  int64_t table_rows;  // Above 0 when rows are read through indices.
  int64_t lane_index_stride, column_index_stride;
  int64_t min_count;
  int64_t empty_integer, lowest, highest;
  float empty_real;
  float exponent, root, slack, eps;
  float correction, correction_rest;
  float scale, zero_point;
  int32_t pad_value;
  uint8_t rounding, exact, last, skip_nan, counts_padding, has_weights;
  uint8_t worker_bits;       // 2^this work items of a group share an output,
  uint8_t split_bits;        // and 2^this groups do.
  uint8_t workers_adjacent;  // Neighbouring work items share an output, and not a tap.
  uint8_t unused[7];
};

// A mask or weights, as Broadcast describes it, innermost first.
struct Operand {
  int64_t data;
  int32_t type;
  int32_t rank;
  struct Divisor sizes[kMaxAxes];
  int64_t strides[kMaxAxes];
};

// One request of a launch. Apart from the count, these are byte offsets, or -1 for what is absent.
struct JobParams {
  int64_t samples;
  int64_t x, result, partials, norms, overflow;
  int64_t mask, weights, ranges, indices;
};

// How many of a state's floats a reducer uses.
static inline int RealCount(int reducer, int extras) {
  if (reducer == kMoments) return 6;
  if (reducer == kScaledPowers || reducer == kScaledExponentials) return 3;
  if (reducer == kCompensatedSum) return extras ? 4 : 2;
  return reducer == kIntegerSum ? 0 : 1;
}

static inline int HasInteger(int reducer) {
  return reducer == kIntegerSum || reducer == kIntegerProduct || reducer == kArgument ||
         reducer == kPick;
}

// The 32-bit words of a state in local or global memory.
static inline int StateWords(int reducer, int extras) {
  return RealCount(reducer, extras) + 2 * HasInteger(reducer) + 2 * extras;
}

#ifdef __cplusplus
}  // namespace poolserve::opencl
#endif

#endif  // POOLSERVE_KERNELS_OPENCL_PARAMS_H_
