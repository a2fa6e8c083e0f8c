// Divides each element by its group's norm, which an earlier pass has left in two factors.

INLINE float Normalized(const Params* p, float x, float2 norm) {
  if ((NeedsNoScale(p) ? norm.y : norm.x * norm.y) < p->eps) return x / p->eps;
  if (!NeedsNoScale(p)) return x / norm.x / norm.y;
  return copysign(pow(pow(fabs(x), p->exponent) / norm.x, p->root), x);
}

kernel void Run(KERNEL_ARGUMENTS) {
  const Params* p = &params;
  global const JobParams* job = THIS_JOB;
  const Index item = (Index)get_global_id(0);
  if (item >= job->samples * p->items) return;
  const Index columns = p->columns.value;
  Index sample = item;
  const Index column = PopDigit(&sample, p->columns);
  const Index at = PopDigit(&sample, p->axes[0].outputs);

  const Index vector = (sample * (Index)p->axes[0].size + at) * columns + column;
  const uint4 words = LoadLanes(x_data + job->x, vector * LANES, LANES, X_TYPE);
  global const float2* norms =
      (global const float2*)(arena + job->norms) + (sample * columns + column) * OUTPUT_LANES;
  ulong results[LANES_BOUND];
  UNROLL for (int lane = 0; lane < LANES; ++lane) {
    const float x = Dequantized(p, Decode(words, lane, X_TYPE));
    results[lane] = EncodeReal(p, Normalized(p, x, norms[LANE_GROUP == 1 ? lane : 0]));
  }
  StoreResults(p, arena + job->result, item * LANES, results, LANES);
}
