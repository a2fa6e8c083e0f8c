// The second of two stages: merges the states that fold.cl left for each output, in a fixed order.

kernel void Run(KERNEL_ARGUMENTS) {
  const Params* p = &params;
  global const JobParams* job = THIS_JOB;
  const Seat seat = FindSeat(p->worker_bits, false);
  const Index output = (Index)get_group_id(0) * seat.outputs + seat.output;
  const long outputs = job->samples * p->items * OUTPUT_LANES;

  State state = Identity(p);
  if (output < outputs) {
    global const uint* partials = (global const uint*)(arena + job->partials) + output;
    for (int split = seat.worker; split < 1 << p->split_bits; split += seat.workers) {
      Merge(p, &state, GetGlobal(p, partials + split * outputs, outputs << p->split_bits), false);
    }
  }
  MergeWorkers(p, seat, &state, 1, 1, shared);
  if (output >= outputs || seat.worker != 0) return;

  Group group;
  FindGroup(p, output / OUTPUT_LANES, (global const long*)(arena + job->ranges), &group);
  WriteOutputs(p, arena, job, output, &state, 1, 1, group.tally);
}
