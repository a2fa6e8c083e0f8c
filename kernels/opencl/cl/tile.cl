// Overlapping windows over two axes. A work-group reads its tile from global memory once, then
// folds it across and down in local memory: a k by k window costs 2k steps for each output.
// It serves the reducers whose state comes down to one float.

typedef struct {
  Index sample, row, col, column;
} Place;

INLINE Place PlaceOf(Index cell, Divisor rows, Divisor cols, Divisor columns) {
  Place place;
  place.column = PopDigit(&cell, columns);
  place.col = PopDigit(&cell, cols);
  place.row = PopDigit(&cell, rows);
  place.sample = cell;
  return place;
}

INLINE Index CellOf(Place place, Index rows, Index cols, Index columns) {
  return ((place.sample * rows + place.row) * cols + place.col) * columns + place.column;
}

INLINE Place Moved(Place place, Index samples, Index rows, Index cols, Index columns) {
  const Place moved = {place.sample + samples, place.row + rows, place.col + cols,
                       place.column + columns};
  return moved;
}

INLINE bool IsWithin(Place place, Index samples, Index rows, Index cols, Index columns) {
  return place.sample < samples && place.row >= 0 && place.row < rows && place.col >= 0 &&
         place.col < cols && place.column < columns;
}

INLINE State FoldLine(const Params* p, local const float* at, int count, int pitch) {
  State state = Identity(p);
  for (int i = 0; i < count; ++i) Merge(p, &state, Single(p, at[i * pitch], 1, 0), true);
  return state;
}

kernel void Run(KERNEL_ARGUMENTS) {
  const Params* p = &params;
  global const JobParams* job = THIS_JOB;
  const struct TileParams* tile = &p->tile;
  const AxisParams* down = &p->axes[0];
  const AxisParams* across = &p->axes[1];
  const int in_rows = tile->in_rows.value, in_cols = tile->in_cols.value;
  const int out_rows = tile->out_rows.value, out_cols = tile->out_cols.value;
  const int columns = tile->columns.value;
  const Index all_samples = job->samples, all_columns = p->columns.value;

  Index rest = get_group_id(0);
  Place corner;
  corner.column = rest % (Index)tile->tiles_deep * columns;
  rest /= (Index)tile->tiles_deep;
  corner.col = rest % (Index)tile->tiles_across * out_cols;
  rest /= (Index)tile->tiles_across;
  corner.row = rest % (Index)tile->tiles_down * out_rows;
  corner.sample = rest / (Index)tile->tiles_down * (Index)tile->samples;
  const int samples = clamp(all_samples - corner.sample, (Index)0, (Index)tile->samples);

  local float* terms = (local float*)shared;
  local float* lines = terms + (int)tile->samples * in_rows * in_cols * columns;
  const int id = get_local_id(0), step = get_local_size(0);

  for (int i = id; i < samples * in_rows * in_cols * columns; i += step) {
    const Place at = Moved(PlaceOf(i, tile->in_rows, tile->in_cols, tile->columns), corner.sample,
                           corner.row * (Index)down->stride - (Index)down->pad_before,
                           corner.col * (Index)across->stride - (Index)across->pad_before,
                           corner.column);
    float term = Identity(p).real[0];
    if (IsWithin(at, all_samples, down->size, across->size, all_columns)) {
      const Index element = CellOf(at, down->size, across->size, all_columns);
      term = Term(p, Decode(LoadLanes(x_data + job->x, element, 1, X_TYPE), 0, X_TYPE));
    }
    terms[i] = term;
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  for (int i = id; i < samples * in_rows * out_cols * columns; i += step) {
    Place at = PlaceOf(i, tile->in_rows, tile->out_cols, tile->columns);
    at.col *= (Index)across->stride;
    const State line =
        FoldLine(p, terms + CellOf(at, in_rows, in_cols, columns), across->kernel_size, columns);
    lines[i] = REDUCER == kCompensatedSum ? line.real[0] + line.real[1] : line.real[0];
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  for (int i = id; i < samples * out_rows * out_cols * columns; i += step) {
    Place at = PlaceOf(i, tile->out_rows, tile->out_cols, tile->columns);
    const Place output = Moved(at, corner.sample, corner.row, corner.col, corner.column);
    const Index rows = down->outputs.value, cols = across->outputs.value;
    if (!IsWithin(output, all_samples, rows, cols, all_columns)) continue;
    at.row *= (Index)down->stride;
    const State state = FoldLine(p, lines + CellOf(at, in_rows, out_cols, columns),
                                 down->kernel_size, out_cols * columns);
    WriteOutputs(p, arena, job, CellOf(output, rows, cols, all_columns), &state, 1, 1,
                 PlaneTally(p, output.row, output.col));
  }
}
