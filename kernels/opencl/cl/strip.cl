// Small windows over two axes, with no loops left in a specialized program. A work item computes a
// strip of outputs that lie below one another, so that it folds a row that they share only once,
// and all its loads are in flight together. Neighbouring work items take neighbouring columns.

#define WINDOW_ROWS TRAIT(window_rows)
#define WINDOW_COLS TRAIT(window_cols)
#define ROW_STRIDE TRAIT(row_stride)

kernel void Run(KERNEL_ARGUMENTS) {
  const Params* p = &params;
  global const JobParams* job = THIS_JOB;
  const AxisParams* down = &p->axes[0];
  const AxisParams* across = &p->axes[1];
  Index sample = (Index)get_global_id(0);
  if (sample >= job->samples * p->items) return;
  const Index column = PopDigit(&sample, p->columns);
  const Index col = PopDigit(&sample, across->outputs);
  const Index first_row = PopDigit(&sample, p->strips) * kStripRows;

  const Index rows = down->size, cols = across->size, columns = p->columns.value;
  const Index top = first_row * ROW_STRIDE - (Index)down->pad_before;
  const Index left = col * (Index)across->stride - (Index)across->pad_before;
  const float identity = Identity(p).real[0];
  float totals[kStripRows][kMaxStripLanes];
  UNROLL for (int o = 0; o < kStripRows; ++o) {
    UNROLL for (int lane = 0; lane < LANES; ++lane) totals[o][lane] = identity;
  }

  // A tap outside the plane reads the nearest element and is then dropped, which needs no branch.
  UNROLL for (int r = 0; r < (kStripRows - 1) * ROW_STRIDE + WINDOW_ROWS; ++r) {
    const Index row = clamp(top + r, (Index)0, rows - 1);
    float line[kMaxStripLanes];
    UNROLL for (int c = 0; c < WINDOW_COLS; ++c) {
      const Index at = clamp(left + c, (Index)0, cols - 1);
      const Index vector = ((sample * rows + row) * cols + at) * columns + column;
      const uint4 words = LoadLanes(x_data + job->x, vector * LANES, LANES, X_TYPE);
      UNROLL for (int lane = 0; lane < LANES; ++lane) {
        const float term = at == left + c ? Term(p, Decode(words, lane, X_TYPE)) : identity;
        line[lane] = c == 0 ? term : MergePlain(p, line[lane], term);
      }
    }
    UNROLL for (int o = 0; o < kStripRows; ++o) {
      if (r < o * ROW_STRIDE || r >= o * ROW_STRIDE + WINDOW_ROWS) continue;
      UNROLL for (int lane = 0; lane < LANES; ++lane) {
        totals[o][lane] = MergePlain(p, totals[o][lane], row == top + r ? line[lane] : identity);
      }
    }
  }

  const Index out_rows = down->outputs.value, out_cols = across->outputs.value;
  UNROLL for (int o = 0; o < kStripRows; ++o) {
    const Index row = first_row + o;
    if (row >= out_rows) continue;
    State states[kMaxStripLanes];
    UNROLL for (int lane = 0; lane < LANES; ++lane) states[lane] = Single(p, totals[o][lane], 1, 0);
    const Index vector = ((sample * out_rows + row) * out_cols + col) * columns + column;
    WriteOutputs(p, arena, job, vector * LANES, states, LANES, 1, PlaneTally(p, row, col));
  }
}
