// How the work items that share an output bring their states together.

// A state's words lie `pitch` apart, so that neighbouring work items touch neighbouring words.
// OpenCL C 1.2 has no pointer that can be either local or global.
#define DEFINE_STATE_ACCESS(space, Put, Get)                                       \
  INLINE void Put(const Params* p, space uint* at, long pitch, const State* s) {   \
    const int reals = RealCount(REDUCER, EXTRAS);                                  \
    UNROLL for (int i = 0; i < reals; ++i) at[i * pitch] = as_uint(s->real[i]);    \
    at += reals * pitch;                                                           \
    if (HasInteger(REDUCER)) {                                                     \
      const long integer = REDUCER >= kArgument ? s->position : s->integer;        \
      at[0] = (uint)integer;                                                       \
      at[pitch] = (uint)(integer >> 32);                                           \
      at += 2 * pitch;                                                             \
    }                                                                              \
    if (EXTRAS) {                                                                  \
      at[0] = (uint)s->count;                                                      \
      at[pitch] = (uint)((long)s->count >> 32);                                    \
    }                                                                              \
  }                                                                                \
  INLINE State Get(const Params* p, space const uint* at, long pitch) {            \
    State s = Identity(p);                                                         \
    const int reals = RealCount(REDUCER, EXTRAS);                                  \
    UNROLL for (int i = 0; i < reals; ++i) s.real[i] = as_float(at[i * pitch]);    \
    at += reals * pitch;                                                           \
    if (HasInteger(REDUCER)) {                                                     \
      s.integer = upsample(at[pitch], at[0]);                                      \
      s.position = (Index)s.integer;                                               \
      at += 2 * pitch;                                                             \
    }                                                                              \
    if (EXTRAS) s.count = (Index)upsample(at[pitch], at[0]);                       \
    return s;                                                                      \
  }
DEFINE_STATE_ACCESS(local, PutLocal, GetLocal)
DEFINE_STATE_ACCESS(global, PutGlobal, GetGlobal)

// Which output of its work-group a work item serves, and which of that output's workers it is.
typedef struct {
  int output, outputs, worker, workers;
} Seat;

INLINE Seat FindSeat(int worker_bits, bool workers_adjacent) {
  const int id = get_local_id(0);
  const int output_bits = 31 - clz((int)get_local_size(0)) - worker_bits;
  Seat seat = {0, 1 << output_bits, 0, 1 << worker_bits};
  seat.output = workers_adjacent ? id >> worker_bits : id & (seat.outputs - 1);
  seat.worker = workers_adjacent ? id & (seat.workers - 1) : id >> output_bits;
  return seat;
}

// Leaves in worker 0 the merge of all workers' states, in an order that the size of the work-group
// does not change. Every work item of the group must call it.
INLINE void MergeWorkers(const Params* p, Seat seat, State* states, int count, int spacing,
                         local uint* shared) {
  const int senders = get_local_size(0) / 2;
  for (int gap = seat.workers / 2; gap > 0; gap /= 2) {
    local uint* slot = shared + (seat.worker & (gap - 1)) * seat.outputs + seat.output;
    if (seat.worker >= gap && seat.worker < 2 * gap) {
      UNROLL for (int i = 0; i < count; ++i) {
        PutLocal(p, slot + i * senders, count * senders, &states[i * spacing]);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (seat.worker < gap) {
      UNROLL for (int i = 0; i < count; ++i) {
        Merge(p, &states[i * spacing], GetLocal(p, slot + i * senders, count * senders), false);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
