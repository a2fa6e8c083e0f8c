// Folds groups of any geometry straight from global memory. A work item takes one part of the taps
// of one vector of outputs. With COOPERATES there are several parts: those of a work-group meet in
// local memory, and if there are several work-groups too, combine.cl takes their states from there.

typedef struct {
  global const uchar *x, *mask_data, *weight_data;
  global const struct Operand *mask, *weights;  // Null if there is none.
} Sources;

// An update of the moments is dear, so a vector that lies in one group takes one for all its lanes.
#define MERGES_WHOLE_VECTORS (REDUCER == kMoments && !EXTRAS && LANES > 1 && LANE_GROUP == LANES)

// Measuring from the first lane keeps a large mean from rounding the deviations.
INLINE State VectorMoments(const Params* p, uint4 words) {
  State s = Single(p, Decode(words, 0, X_TYPE), LANES, 0);
  UNROLL for (int lane = 1; lane < LANES; ++lane) {
    s.real[3] += (Decode(words, lane, X_TYPE) - s.real[2]) / LANES;
  }
  UNROLL for (int lane = 0; lane < LANES; ++lane) {
    const float deviation = (Decode(words, lane, X_TYPE) - s.real[2]) - s.real[3];
    s.real[4] += deviation * deviation;
  }
  return s;
}

// The host uses several lanes only where they share their mask and their weight.
INLINE void FoldVector(const Params* p, const Sources* from, Index element, uint4 words,
                       Index position, State* states) {
  if (MERGES_WHOLE_VECTORS) {
    Merge(p, states, VectorMoments(p, words), false);
    return;
  }
  float weight = 1;
  if (EXTRAS && from->mask != 0 &&
      !IsNonzero(LoadOperand(from->mask, from->mask_data, element), from->mask->type)) {
    return;
  }
  if (EXTRAS && from->weights != 0) {
    weight = DecodeWeight(LoadOperand(from->weights, from->weight_data, element),
                          from->weights->type);
  }
  UNROLL for (int lane = 0; lane < LANES; ++lane) {
    const float x = Dequantized(p, Decode(words, lane, X_TYPE));
    if (EXTRAS && p->skip_nan && isnan(x)) continue;
    const Index place = position + lane * (Index)p->lane_index_stride;
    Merge(p, &states[lane], Single(p, Term(p, x), weight, place), true);
  }
}

INLINE void FoldPart(const Params* p, const Sources* from, global const long* indices,
                     const Group* group, int part, State* states) {
  Index start[RANK_BOUND];
  Index tap[RANK_BOUND];
  bool more = true;
  UNROLL for (int a = 0; a < RANK; ++a) {
    tap[a] = start[a] = part >> p->axes[a].first_part_bit & ((1 << p->axes[a].part_bits) - 1);
    more &= start[a] < group->taps[a].count;
  }
  const AxisParams* last = &p->axes[RANK - 1];
  const Taps run = group->taps[RANK - 1];
  const int step = COOPERATES ? 1 << last->part_bits : 1;
  const Index pitch = (Index)p->columns.value * LANES;
  const Index column = group->column * LANES;
  while (more) {
    Index row = group->sample;
    Index position = group->column * (Index)p->column_index_stride;
    UNROLL for (int a = 0; a < RANK - 1; ++a) {
      const Index at = group->taps[a].first + tap[a] * (Index)p->axes[a].dilation;
      row = row * (Index)p->axes[a].size + at;
      position += at * (Index)p->axes[a].index_stride;
    }
    // A GPU needs several loads in flight for each work item to reach its memory's bandwidth.
    for (Index t = start[RANK - 1]; t < run.count; t += LOADS_AHEAD * step) {
      uint4 words[LOADS_AHEAD];
      UNROLL for (int i = 0; i < LOADS_AHEAD; ++i) {
        if (t + i * step >= run.count) continue;
        const Index at = run.first + (t + i * step) * (Index)last->dilation;
        const Index x_row = RANK == 1 && p->table_rows > 0
                                ? row * (Index)p->table_rows + (Index)indices[at]
                                : row * (Index)last->size + at;
        words[i] = LoadLanes(from->x, x_row * pitch + column, LANES, X_TYPE);
      }
      UNROLL for (int i = 0; i < LOADS_AHEAD; ++i) {
        if (t + i * step >= run.count) continue;
        const Index at = run.first + (t + i * step) * (Index)last->dilation;
        FoldVector(p, from, (row * (Index)last->size + at) * pitch + column, words[i],
                   position + at * (Index)last->index_stride, states);
      }
    }
    more = false;
    UNROLL for (int a = RANK - 2; a >= 0; --a) {
      if (more) continue;
      tap[a] += 1 << p->axes[a].part_bits;
      more = tap[a] < group->taps[a].count;
      if (!more) tap[a] = start[a];
    }
  }
}

kernel void Run(KERNEL_ARGUMENTS) {
  const Params* p = &params;
  global const JobParams* job = THIS_JOB;
  const Seat seat = FindSeat(COOPERATES ? p->worker_bits : 0, p->workers_adjacent);
  const Index item = (Index)get_group_id(0) * seat.outputs + seat.output;
  const int split = COOPERATES ? get_group_id(2) : 0;
  const bool exists = item < job->samples * p->items;

  State states[LANES_BOUND];
  UNROLL for (int lane = 0; lane < LANES; ++lane) states[lane] = Identity(p);
  Tally tally = {0, 0};
  if (exists) {
    Sources from = {x_data + job->x, mask_data, weight_data, 0, 0};
    if (EXTRAS && job->mask >= 0) from.mask = (global const struct Operand*)(arena + job->mask);
    if (EXTRAS && job->weights >= 0) {
      from.weights = (global const struct Operand*)(arena + job->weights);
    }
    Group group;
    FindGroup(p, item, (global const long*)(arena + job->ranges), &group);
    FoldPart(p, &from, (global const long*)(arena + job->indices), &group,
             COOPERATES ? split * seat.workers + seat.worker : 0, states);
    tally = group.tally;
    UNROLL for (int lane = 0; lane < LANES; ++lane) {
      const int leader = lane & -LANE_GROUP;
      if (leader != lane && !MERGES_WHOLE_VECTORS) Merge(p, &states[leader], states[lane], false);
    }
  }
  MergeWorkers(p, seat, states, OUTPUT_LANES, LANE_GROUP, shared);
  if (!exists || seat.worker != 0) return;

  const Index first = item * OUTPUT_LANES;
  if (COOPERATES && p->split_bits > 0) {
    const long outputs = job->samples * p->items * OUTPUT_LANES;
    global uint* partials = (global uint*)(arena + job->partials) + split * outputs + first;
    UNROLL for (int i = 0; i < OUTPUT_LANES; ++i) {
      PutGlobal(p, partials + i, outputs << p->split_bits, &states[i * LANE_GROUP]);
    }
  } else {
    WriteOutputs(p, arena, job, first, states, OUTPUT_LANES, LANE_GROUP, tally);
  }
}
