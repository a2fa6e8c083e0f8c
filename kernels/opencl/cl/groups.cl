// Which elements an output covers.

typedef struct {
  Index first, count, padded_count;
} Taps;

INLINE Index TapsBefore(const AxisParams* axis, Index distance) {
  const Index dilation = (Index)axis->dilation;
  distance = max(distance, (Index)0);
  return min((Index)axis->kernel_size,
             dilation == 1 ? distance : (distance + dilation - 1) / dilation);
}

// As Axis::GroupAt.
LARGE Taps TapsAt(const AxisParams* axis, Index output, global const long* ranges) {
  const Index size = (Index)axis->size;
  Taps taps;
  if (axis->kind == kWindow) {
    const Index start = output * (Index)axis->stride - (Index)axis->pad_before;
    const Index skipped = TapsBefore(axis, -start);
    taps.first = start + skipped * (Index)axis->dilation;
    taps.count = TapsBefore(axis, size - start) - skipped;
    taps.padded_count = TapsBefore(axis, size + (Index)axis->pad_after - start);
    return taps;
  }
  Index end;
  if (axis->kind == kAdaptive) {
    taps.first = Divide(output * size, axis->outputs);
    end = Divide((output + 1) * size + (Index)axis->outputs.value - 1, axis->outputs);
  } else {
    taps.first = (Index)ranges[2 * (long)output];
    end = (Index)ranges[2 * (long)output + 1];
  }
  taps.count = taps.padded_count = end - taps.first;
  return taps;
}

// How many taps of a group are elements, and how many are padding that a mean counts.
typedef struct {
  Index elements, padding;
} Tally;

typedef struct {
  Index sample, column;
  Taps taps[RANK_BOUND];
  Tally tally;
} Group;

INLINE void FindGroup(const Params* p, Index item, global const long* ranges, Group* group) {
  group->column = PopDigit(&item, p->columns);
  Index elements = LANE_GROUP;
  Index padded = LANE_GROUP;
  UNROLL for (int a = RANK - 1; a >= 0; --a) {
    const Taps taps = TapsAt(&p->axes[a], PopDigit(&item, p->axes[a].outputs), ranges);
    group->taps[a] = taps;
    elements *= taps.count;
    padded *= p->counts_padding ? taps.padded_count : taps.count;
  }
  group->sample = item;
  group->tally.elements = elements;
  group->tally.padding = padded - elements;
}

// For windows without dilation over two axes.
INLINE Tally PlaneTally(const Params* p, Index row, Index col) {
  Index elements = 1, padded = 1;
  UNROLL for (int a = 0; a < 2; ++a) {
    const AxisParams* axis = &p->axes[a];
    const Index start = (a == 0 ? row : col) * (Index)axis->stride - (Index)axis->pad_before;
    const Index end = start + (Index)axis->kernel_size;
    elements *= max(min(end, (Index)axis->size) - max(start, (Index)0), (Index)0);
    padded *= min(end, (Index)(axis->size + axis->pad_after)) - start;
  }
  const Tally tally = {elements, p->counts_padding ? padded - elements : 0};
  return tally;
}
