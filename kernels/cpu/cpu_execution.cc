#include "kernels/cpu/cpu_execution.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "absl/container/fixed_array.h"
#include "kernels/core/status_macros.h"
#include "kernels/cpu/tile_runner.h"

namespace poolserve::cpu {
namespace {

// Tiles of many chunks are split into parts, so that threads can share them and other requests can
// pass. This bounds the parts of an op, and so the memory for their states.
constexpr int64_t kMostParts = 256;
constexpr int64_t kChunksWorthSplitting = 16;
// Copying fewer bytes than this costs less than running a tile in two.
constexpr int64_t kBytesWorthSparing = 16 << 10;

constexpr int64_t kBytesWorthGrowing = 256 << 10;

// Larger tiles, as long as each thread still gets several.
std::optional<Tiling> GrownTiling(const OpData& data, int threads) {
  constexpr double kTilesPerThread = 3;
  if (data.x.size() < kBytesWorthGrowing || data.x.InPlace(0, data.x.size()) == nullptr)
    return std::nullopt;
  const double tiles = data.kernel.tiling().BoxCount();
  return data.kernel.GrownTiling(
      static_cast<int64_t>(threads == 1 ? tiles : tiles / (kTilesPerThread * threads)));
}

// One op of one job. Its units of work are its tiles, or their parts.
class OpRun {
 public:
  OpRun(OpData data, std::span<const Range> segments, int threads)
      : data_(std::move(data)),
        grown_(GrownTiling(data_, threads)),
        grid_(grown_ ? *grown_ : data_.kernel.tiling(), segments) {
    const int64_t chunks = data_.kernel.recipe().channels.empty() ? 1 : grid_.max_chunks();
    const bool starves_threads = grid_.size() < 4 * int64_t{threads} && threads > 1;
    if (data_.kernel.has_results() && (chunks > kChunksWorthSplitting || starves_threads)) {
      parts_ = std::clamp<int64_t>(kMostParts / grid_.size(), 1, chunks);
    }
  }

  OpRun(const OpRun&) = delete;
  OpRun& operator=(const OpRun&) = delete;

  absl::Status Allocate(BufferPool& pool) {
    if (parts_ == 1) return absl::OkStatus();
    int64_t outputs = 1;
    for (size_t i = 0; i < data_.kernel.op().axes.size(); ++i) {
      // A tile of several segments has one chunk, and is not split.
      if (i != 1 || !data_.kernel.op().segments) outputs *= data_.kernel.tiling().cut(i).outputs;
    }
    part_bytes_ = CeilDiv(StateLayout(data_.kernel.recipe(), outputs).bytes(), kMaxVectorBytes) *
                  kMaxVectorBytes;
    POOLSERVE_ASSIGN_OR_RETURN(partials_, pool.Take(grid_.size() * parts_ * part_bytes_));
    return absl::OkStatus();
  }

  int64_t Units(bool finishing) const {
    if (!data_.kernel.has_results()) return 0;
    if (!finishing) return grid_.size() * parts_;
    return parts_ == 1 ? 0 : grid_.size() * FinishingUnitsPerTile();
  }

  absl::Status RunUnit(bool finishing, int64_t unit, Arena& arena) const {
    if (parts_ == 1) return RunWhole(grid_.At(unit), arena);
    const int64_t per_tile = finishing ? FinishingUnitsPerTile() : parts_;
    const int64_t part = unit % per_tile;
    const Tile tile = grid_.At(unit / per_tile);
    if (tile.chunks == 1) return finishing || part > 0 ? absl::OkStatus() : RunWhole(tile, arena);

    const auto step = static_cast<int64_t>(std::bit_ceil<uint64_t>(CeilDiv(tile.chunks, parts_)));
    const Range chunks = {part * step, std::min((part + 1) * step, tile.chunks)};
    if (chunks.begin >= chunks.end) return absl::OkStatus();
    std::byte* const partials = partials_.get() + unit / per_tile * parts_ * part_bytes_;
    TileRunner runner(data_, grid_, tile, arena);
    if (!finishing) {
      runner.FoldPart(chunks, partials + part * part_bytes_);
      return absl::OkStatus();
    }
    std::vector<const std::byte*> parts;
    for (int64_t i = 0; i * step < tile.chunks; ++i) parts.push_back(partials + i * part_bytes_);
    return runner.FinishParts(parts, chunks);
  }

 private:
  int64_t FinishingUnitsPerTile() const { return data_.kernel.op().normalize ? parts_ : 1; }

  // A loop that overreads cannot take the end of x in place. Running the last samples apart spares
  // the others from being copied with them.
  absl::Status RunWhole(Tile tile, Arena& arena) const {
    const Op& op = data_.kernel.op();
    const Tile::Span samples = tile.axes[0];
    const int64_t sample_bytes = data_.kernel.x_strides()[0] * SizeOf(op.x_dtype);
    if (samples.begin + samples.outputs == op.axes[0].size &&
        samples.outputs * sample_bytes >= kBytesWorthSparing && data_.kernel.may_overread()) {
      const int64_t last = CeilDiv(kOverreadBytes, sample_bytes);
      if (last < samples.outputs) {
        const int64_t per_sample = tile.outputs / samples.outputs;
        tile.axes[0].outputs -= last;
        tile.outputs -= last * per_sample;
        POOLSERVE_RETURN_IF_ERROR(TileRunner(data_, grid_, tile, arena).Run());
        tile.axes[0] = {op.axes[0].size - last, last, 1};
        tile.outputs = last * per_sample;
      }
    }
    return TileRunner(data_, grid_, tile, arena).Run();
  }

  OpData data_;
  std::optional<Tiling> grown_;
  TileGrid grid_;
  int64_t parts_ = 1;  // For each tile.
  int64_t part_bytes_ = 0;
  Buffer partials_;
};

// One job, op by op.
class JobRun {
 public:
  explicit JobRun(Job* job) : job_(*job) {}

  Job& job() const { return job_; }
  const OpRun& op_run() const { return *op_run_; }

  absl::Status Begin(size_t index, BufferPool& pool, int threads) {
    const Plan& plan = *job_.plan;
    const Op& op = plan.ops[index];
    // A pipeline is a chain: only the op after it reads a result that is not an output.
    previous_ = std::move(current_);
    std::byte* result = nullptr;
    const auto output = std::ranges::find(plan.outputs, op.result, &Plan::Output::value);
    if (output != plan.outputs.end()) {
      result = job_.outputs[output - plan.outputs.begin()];
    } else {
      POOLSERVE_ASSIGN_OR_RETURN(current_, pool.Take(ByteSize(plan.values[op.result])));
      result = current_.get();
    }
    const auto read = [&](ValueId value) {
      if (value < std::ssize(job_.inputs)) return ByteReader(job_.inputs[value]->ranges);
      const ByteRange range(previous_.get(), ByteSize(plan.values[value]));
      return ByteReader({&range, 1});
    };
    const SegmentTable* const table = op.segments ? &job_.segment_tables[index] : nullptr;
    op_run_.emplace(
        OpData{.kernel = static_cast<const CpuKernel&>(*job_.kernels[index]),
               .x = read(op.x),
               .mask = op.mask ? read(op.mask->value) : ByteReader(),
               .weights = op.weights ? read(op.weights->value) : ByteReader(),
               .indices = table != nullptr ? table->indices : std::span<const int64_t>(),
               .result = result},
        table != nullptr ? table->ranges : std::span<const Range>(), threads);
    return op_run_->Allocate(pool);
  }

  int64_t units_end = 0;  // In this stage, with those of the jobs before it.

 private:
  Job& job_;
  Buffer previous_;
  Buffer current_;
  std::optional<OpRun> op_run_;
};

// The containers and the scratch memory of a tile are its only sources of exceptions.
template <class Work>
void Attempt(Job& job, Work work) {
  try {
    if (absl::Status status = work(); !status.ok()) job.Fail(std::move(status));
  } catch (const std::bad_alloc&) {
    job.Fail(absl::UnavailableError("there is no memory for the workspace"));
  }
}

class CpuExecution : public Execution {
 public:
  CpuExecution(std::span<Job* const> jobs, BufferPool& pool, int threads)
      : jobs_(jobs.begin(), jobs.end()), pool_(pool), threads_(threads) {}

  int64_t NextStage() override {
    int64_t units = 0;
    while (units == 0) {
      finishing_ = !finishing_;
      if (!finishing_ && next_op_++ == jobs_[0].job().plan->ops.size()) break;
      for (JobRun& run : jobs_) {
        if (!finishing_ && !run.job().failed()) {
          Attempt(run.job(), [&] { return run.Begin(next_op_ - 1, pool_, threads_); });
        }
        if (!run.job().failed()) units += run.op_run().Units(finishing_);
        run.units_end = units;
      }
    }
    return units;
  }

  void RunTile(int64_t tile) override {
    const auto run = std::ranges::upper_bound(jobs_, tile, {}, &JobRun::units_end);
    if (run->job().failed()) return;
    const int64_t first = run == jobs_.begin() ? 0 : std::prev(run)->units_end;
    Attempt(run->job(), [&] {
      Arena arena(pool_);
      return run->op_run().RunUnit(finishing_, tile - first, arena);
    });
  }

 private:
  absl::FixedArray<JobRun, 1> jobs_;
  BufferPool& pool_;
  const int threads_;
  size_t next_op_ = 0;
  bool finishing_ = true;  // An op has two stages, and the second is for tiles that were split.
};

}  // namespace

std::unique_ptr<Execution> StartCpuExecution(std::span<Job* const> jobs, BufferPool& pool,
                                             int threads) {
  return std::make_unique<CpuExecution>(jobs, pool, threads);
}

}  // namespace poolserve::cpu
