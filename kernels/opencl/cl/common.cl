// What is fixed when a program is compiled, and the arguments that every kernel takes.

// A general and a specialized program must give the same bits.
#pragma OPENCL FP_CONTRACT OFF

typedef struct Params Params;
typedef struct AxisParams AxisParams;
typedef struct JobParams JobParams;
typedef struct Divisor Divisor;

#ifdef SPECIALIZED
#define TRAIT(name) FIXED_##name
#define RANK_BOUND FIXED_rank
#define LANES_BOUND FIXED_lanes
#define LOADS_AHEAD (FIXED_lanes > 4 ? 2 : 4)
#define UNROLL _Pragma("unroll")
#define INLINE static inline __attribute__((always_inline))
#define LARGE INLINE
#else
#define TRAIT(name) (p->traits.name)
#define RANK_BOUND kMaxAxes
#define LANES_BOUND kMaxLanes
#define LOADS_AHEAD 1
#define UNROLL _Pragma("unroll 1")
#define INLINE static inline
#define LARGE static __attribute__((noinline))  // The general programs should compile quickly.
#endif

#ifdef NARROW
typedef int Index;
INLINE Index Divide(Index n, Divisor d) { return (mul_hi((uint)n, d.magic) + n) >> d.shift; }
#else
typedef long Index;
INLINE Index Divide(Index n, Divisor d) { return n < d.value ? 0 : n / d.value; }
#endif

#define TERM TRAIT(term)
#define REDUCER TRAIT(reducer)
#define FORMULA TRAIT(formula)
#define POWER TRAIT(power)
#define X_TYPE TRAIT(x_type)
#define RESULT_TYPE TRAIT(result_type)
#define RANK TRAIT(rank)
#define LANES TRAIT(lanes)
#define LANE_GROUP TRAIT(lane_group)
#define EXTRAS TRAIT(extras)
#define COOPERATES TRAIT(cooperates)
#define OUTPUT_LANES (LANES / LANE_GROUP)

// The batch lies in `arena`. The other three are the arena too, or a resident tensor. Dimension 1
// of a launch is the request, and `jobs` is where the first one's JobParams lie.
#define KERNEL_ARGUMENTS                                                          \
  const Params params, long jobs, global uchar *arena, global const uchar *x_data, \
      global const uchar *mask_data, global const uchar *weight_data, local uint *shared
#define THIS_JOB ((global const JobParams*)(arena + jobs) + get_group_id(1))

// Takes the last digit off a number in mixed radix.
INLINE Index PopDigit(Index* number, Divisor radix) {
  const Index rest = Divide(*number, radix);
  const Index digit = *number - rest * (Index)radix.value;
  *number = rest;
  return digit;
}
