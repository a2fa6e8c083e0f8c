#include "kernels/cpu/schedule.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace poolserve::cpu {

std::optional<Schedule> Schedule::Make(const Op& op, const Channel& channel, const Passes& passes,
                                       const Box& box, std::span<const int64_t> strides,
                                       bool divides) {
  // What the steps hand to each other should stay in or near L1.
  constexpr int64_t kScratchBytes = 48 << 10;
  const auto make_for = [&](int64_t samples) {
    Box part = box;
    part.sides[0].length = part.sides[0].outputs = samples;
    return MakeForWholeBox(op, channel, passes, part, strides, divides);
  };
  const int64_t samples = box.sides[0].length;
  if (samples == 1 || (passes.size() == 1 && passes[0].HasOneStep())) {
    return MakeForWholeBox(op, channel, passes, box, strides, divides);
  }
  const std::optional<Schedule> single = make_for(1);
  if (!single) return std::nullopt;
  int64_t sample_bytes = 1;
  for (const Step& step : std::span(single->steps_).first(single->steps_.size() - 1)) {
    sample_bytes += step.sweep.outputs * channel.state_bytes();
  }
  const int64_t batch = std::clamp<int64_t>(kScratchBytes / sample_bytes, 1, samples);
  std::optional<Schedule> schedule = make_for(batch);
  if (!schedule) return std::nullopt;
  schedule->batches_ = samples / batch;
  schedule->batch_bytes_ = batch * strides[0] * SizeOf(channel.first_pass().input);
  if (samples % batch != 0) {
    std::optional<Schedule> rest = make_for(samples % batch);
    if (!rest) return std::nullopt;
    schedule->rest_ = std::make_unique<Schedule>(*std::move(rest));
  }
  return schedule;
}

std::optional<Schedule> Schedule::MakeForWholeBox(const Op& op, const Channel& channel,
                                                  const Passes& passes, const Box& box,
                                                  std::span<const int64_t> strides, bool divides) {
  Schedule schedule(channel);
  Dims array;
  for (size_t i = 0; i < box.sides.size(); ++i) array.push_back({box.sides[i].length, strides[i]});
  for (const Pass& pass : passes) {
    Dims dims = array;
    for (size_t i = 0; i < dims.size(); ++i) {
      if ((pass.axes >> i & 1) == 0) continue;
      const Axis& axis = op.axes[i];
      dims[i] = {.outputs = box.sides[i].outputs,
                 .stride = array[i].stride,
                 .bands = box.BandsOf(i),
                 .step = axis.stride,
                 .dilation = axis.dilation,
                 .rank_step = RankStride(channel, axis) * axis.dilation,
                 .counts_padding = op.count_include_pad};
    }
    const size_t axis = pass.LastAxis();
    if (pass.method == Pass::Method::kLadder) {
      schedule.AddLadder(dims, axis, op.axes[axis], box.sides[axis]);
    } else if (!schedule.AddPass(pass, dims, op.axes[axis], box.sides[axis])) {
      return std::nullopt;
    }
    for (int64_t i = std::ssize(dims), stride = 1; i-- > 0; stride *= dims[i].outputs) {
      array[i] = {dims[i].outputs, stride};
    }
  }
  schedule.steps_.back().sweep.divides = divides;
  schedule.scratch_elements_ = schedule.steps_.back().dst;
  return schedule;
}

int64_t Schedule::table_bytes() const {
  size_t bytes = 0;
  for (const Step& step : steps_) {
    const Sweep& sweep = step.sweep;
    bytes += sweep.strips.size() * sizeof(Strip) + sweep.taps.size() * sizeof(Tap) +
             sweep.blocks.size() * sizeof(Block) + sweep.patterns.size() * sizeof(VectorBytes) +
             sweep.columns.size() * sizeof(Column);
  }
  return static_cast<int64_t>(bytes) + (rest_ ? rest_->table_bytes() : 0);
}

void Schedule::Run(const Operands& operands, Arena& arena) const {
  if (steps_.size() == 1) return steps_[0].loop(steps_[0].sweep, operands);
  const Arena::Scope scope(arena);
  std::byte* const scratch = arena.Take(scratch_elements_ * channel_->state_bytes());
  Operands batch = operands;
  for (int64_t i = 0; i < batches_; ++i) {
    RunSteps(batch, scratch);
    batch.src += batch_bytes_;
    batch.dst += steps_.back().sweep.outputs * SizeOf(channel_->merge->lane);
  }
  if (rest_) rest_->Run(batch, arena);
}

void Schedule::RunSteps(const Operands& operands, std::byte* scratch) const {
  const int64_t lane_bytes = SizeOf(channel_->merge->lane);
  for (const Step& step : steps_) {
    Operands own = operands;
    if (&step != &steps_.front()) {
      own.src = scratch + step.src * lane_bytes;
      own.src_plane = scratch_elements_;
    }
    if (&step != &steps_.back()) {
      own.dst = scratch + step.dst * lane_bytes;
      own.dst_plane = scratch_elements_;
    }
    step.loop(step.sweep, own);
    // What the next loop overreads must not look like NaN, which would send it down a slow path.
    if (&step != &steps_.back() && channel_->merge->idempotent) {
      std::memset(own.dst + step.sweep.outputs * lane_bytes, 0, kOverreadBytes);
    }
  }
}

void Schedule::Add(FoldLoop loop, Sweep sweep, int64_t src) {
  const int64_t dst = scratch_elements_;
  const int64_t alignment = kMaxVectorBytes / SizeOf(channel_->merge->lane);
  scratch_elements_ += CeilDiv(sweep.outputs, alignment) * alignment;
  steps_.push_back({loop, std::move(sweep), src, dst});
}

bool Schedule::AddPass(const Pass& pass, const Dims& dims, const Axis& window,
                       const Box::Side& side) {
  const Loops& loops = NextLoops();
  const bool from_memory = steps_.empty() && channel_->term == Term::kElement && !channel_->lifts;
  const int64_t ahead = from_memory ? kPrefetchBytes / SizeOf(loops.input) : 0;
  FoldLoop loop = loops.fold_lanes;
  std::optional<Sweep> sweep;
  if (pass.method == Pass::Method::kWiden) {
    return AddWidening(pass, dims, ahead, window, side);
  }
  if (pass.method == Pass::Method::kScan) {
    loop = loops.fold_scanned;
    sweep = BuildScanSweep(dims, loops.lanes, window.kernel, side);
  } else if (pass.method == Pass::Method::kRuns) {
    loop = loops.fold_runs;
    sweep = BuildRunsSweep(dims, loops.lanes);
  } else if (pass.method == Pass::Method::kPermute) {
    loop = loops.fold_permuted;
    sweep = BuildPermuteSweep(dims, loops, pass.vectors, ahead);
  } else if (pass.method == Pass::Method::kPick) {
    loop = loops.fold_permuted;
    sweep = BuildPickingSweep(dims, loops, pass.vectors, ahead);
  } else if (pass.method == Pass::Method::kSlide) {
    loop = loops.fold_slid;
    sweep = BuildSlideSweep(dims, loops, window.kernel, side, ahead);
  } else {
    sweep = BuildLanesSweep(dims, loops.lanes, ahead);
    if (from_memory && std::has_single_bit(pass.axes) && std::ssize(sweep->taps) > 16) {
      PrefetchFollowingTaps(sweep->taps, pass.streams);
    }
  }
  if (!sweep) return false;
  sweep->streams = pass.streams;
  Add(loop, *std::move(sweep), LastResult());
  return true;
}

bool Schedule::AddWidening(const Pass& pass, Dims dims, int64_t ahead, const Axis& window,
                           const Box::Side& side) {
  const size_t axis = pass.LastAxis();
  const Band left = {.taps = std::min(pass.rows, side.length), .outputs = 1};
  std::optional<Sweep> sweep = BuildWideningSweep(dims, NextLoops().lanes, left.taps, ahead);
  if (!sweep) return false;
  sweep->streams = pass.streams;
  Add(NextLoops().fold_lanes, *std::move(sweep), LastResult());
  for (int64_t i = std::ssize(dims), stride = 1; i-- > 0;) {
    dims[i].stride = stride;
    stride *= dims[i].IsFolded() ? left.taps : dims[i].outputs;
  }
  dims[axis].bands = {&left, 1};
  return AddPass({.streams = kNeighbouringRows}, dims, window, side);
}

// Level 0 is the box with its padding. Each later level holds, at every position, the fold of the
// window that starts there and is `radix` times longer than that of the level below. An output is
// a few of those, end to end: nothing is ever subtracted.
void Schedule::AddLadder(Dims dims, size_t axis, const Axis& window, const Box::Side& side) {
  const int64_t rank_step = dims[axis].rank_step;
  const int64_t line = (side.outputs - 1) * window.stride + window.Reach();
  const int64_t before = std::min(-side.window_start, line);
  const int64_t real = std::min(side.length, line - before);
  absl::InlinedVector<Band, 3> padded;
  if (before > 0) padded.push_back({.taps = 0, .outputs = before});
  if (real > 0) padded.push_back({.taps = 1, .outputs = real});
  if (before + real < line) padded.push_back({.taps = 0, .outputs = line - before - real});
  dims[axis] = {.outputs = line, .stride = dims[axis].stride, .bands = padded};
  AddPass({}, dims, window, side);

  const Loops& loops = *channel_->merge;
  int64_t inner = 1;
  for (size_t i = axis + 1; i < dims.size(); ++i) inner *= dims[i].outputs;
  const int64_t total = steps_.back().sweep.outputs;
  const int64_t tap_step = window.dilation * inner;
  const int64_t radix = LadderRadix(window.kernel);
  const auto fold_taps = [&](Sweep sweep, std::vector<Tap> taps) {
    sweep.strips[0].taps = std::ssize(taps);
    sweep.taps = std::move(taps);
    Add(loops.fold_lanes, std::move(sweep), 0);
  };

  struct Level {
    int64_t taps;
    int64_t offset;
  };
  absl::InlinedVector<Level, 8> levels = {{1, LastResult()}};
  while (levels.back().taps * radix < window.kernel) {
    const Level below = levels.back();
    std::vector<Tap> taps;
    for (int64_t t = 0; t < radix * below.taps; t += below.taps) {
      taps.push_back({below.offset + t * tap_step, t * rank_step});
    }
    fold_taps(BuildLanesSweep({{total - (radix * below.taps - 1) * tap_step}}, loops.lanes), taps);
    levels.push_back({radix * below.taps, LastResult()});
  }

  std::vector<Tap> taps;
  for (int64_t covered = 0; covered < window.kernel; covered += levels.back().taps) {
    if (loops.idempotent) covered = std::min(covered, window.kernel - levels.back().taps);
    while (covered + levels.back().taps > window.kernel) levels.pop_back();
    taps.push_back({levels.back().offset + covered * tap_step, covered * rank_step});
  }
  const Band outputs = {.taps = 1, .outputs = side.outputs};
  const Dims strided = {{total / (line * inner), line * inner},
                        {side.outputs, inner, {&outputs, 1}, window.stride},
                        {inner}};
  if (!LadderPicks(window, inner, loops.lanes)) {
    return fold_taps(BuildLanesSweep(strided, loops.lanes), taps);
  }
  fold_taps(BuildLanesSweep({{total - (window.kernel - 1) * tap_step}}, loops.lanes), taps);
  AddPass({.method = Pass::Method::kPermute, .vectors = 2}, strided, window, side);
}

int64_t RankStride(const Channel& channel, const Axis& axis) {
  if (!channel.merge->ranked) return 0;
  return channel.params.last ? axis.index_stride : -axis.index_stride;
}

}  // namespace poolserve::cpu
