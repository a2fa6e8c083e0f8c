#include "kernels/opencl/batch.h"

#include <algorithm>

namespace poolserve::opencl {
namespace {

// A cache line of a GPU.
constexpr int64_t kAlignment = 128;

const DeviceKernel& KernelOf(const Job& job, size_t op) {
  return static_cast<const DeviceKernel&>(*job.kernels[op]);
}

}  // namespace

Batch::Batch(std::span<Job* const> jobs, const FindCopy& find_copy) {
  const size_t ops = jobs[0]->plan->ops.size();
  for (Job* job : jobs) {
    members_.push_back(
        {job, std::vector<Place>(job->plan->values.size()), std::vector<JobParams>(ops)});
  }
  for (Member& member : members_) PlaceScratch(member);
  for (Member& member : members_) PlaceOutputs(member);
  overflows_.resize(members_.size() * ops);
  overflows_offset_ = AddTable(std::span(overflows_));
  downloads_.push_back({overflows_offset_, std::as_writable_bytes(std::span(overflows_))});
  for (Member& member : members_) PlaceInputs(member, find_copy);
  for (size_t op = 0; op < ops; ++op) AddLaunches(op);
  for (Launches& launches : launches_) launches.jobs_offset = AddTable(std::span(launches.jobs));
}

void Batch::ReportOverflows() const {
  auto overflow = overflows_.begin();
  for (const Member& member : members_) {
    for (const Op& op : member.job->plan->ops) {
      if (*overflow++ == 0) continue;
      member.job->Fail(absl::OutOfRangeError(
          op.label + ": an exact result does not fit int64; ask for the dtype float64"));
    }
  }
}

int64_t Batch::Reserve(int64_t bytes) {
  const int64_t offset = arena_bytes_;
  arena_bytes_ += CeilDiv(bytes, kAlignment) * kAlignment;
  return offset;
}

int64_t Batch::AddUpload(std::span<const ByteRange> ranges) {
  int64_t bytes = 0;
  for (const ByteRange range : ranges) {
    uploads_.push_back({arena_bytes_ + bytes, range});
    bytes += std::ssize(range);
  }
  return Reserve(bytes);
}

template <class T>
int64_t Batch::AddTable(std::span<T> entries) {
  return AddUpload(std::array<ByteRange, 1>{std::as_bytes(entries)});
}

void Batch::PlaceScratch(Member& member) {
  const Plan& plan = *member.job->plan;
  // Ops run one after another, and so share their workspace.
  int64_t partial_bytes = 0;
  int64_t norm_bytes = 0;
  for (size_t i = 0; i < plan.ops.size(); ++i) {
    partial_bytes = std::max(partial_bytes, KernelOf(*member.job, i).partial_bytes);
    norm_bytes = std::max(norm_bytes, KernelOf(*member.job, i).norm_bytes);
    const ValueId result = plan.ops[i].result;
    if (std::ranges::count(plan.outputs, result, &Plan::Output::value) == 0) {
      member.values[result].offset = Reserve(ByteSize(plan.values[result]));
    }
  }
  std::ranges::fill(member.ops,
                    JobParams{.partials = Reserve(partial_bytes), .norms = Reserve(norm_bytes)});
}

void Batch::PlaceOutputs(Member& member) {
  const Plan& plan = *member.job->plan;
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const ValueId value = plan.outputs[i].value;
    const int64_t bytes = ByteSize(plan.values[value]);
    member.values[value].offset = Reserve(bytes);
    downloads_.push_back(
        {member.values[value].offset, {member.job->outputs[i], static_cast<size_t>(bytes)}});
  }
}

void Batch::PlaceInputs(Member& member, const FindCopy& find_copy) {
  const Job& job = *member.job;
  const auto place = [&](ValueId value) {
    Place& place = member.values[value];
    if (place.offset < 0) {
      place.buffer = find_copy(job, value);
      place.offset = place.buffer != nullptr ? 0 : AddUpload(job.inputs[value]->ranges);
    }
    return place.offset;
  };
  for (size_t i = 0; i < member.ops.size(); ++i) {
    const Op& op = job.plan->ops[i];
    JobParams& params = member.ops[i];
    params.samples = KernelOf(job, i).samples;
    params.x = place(op.x);
    params.result = place(op.result);
    params.mask = op.mask ? AddOperand(*op.mask, place(op.mask->value)) : -1;
    params.weights = op.weights ? AddOperand(*op.weights, place(op.weights->value)) : -1;
    if (op.segments) {
      params.ranges = AddTable(job.segment_tables[i].ranges);
      params.indices = AddTable(job.segment_tables[i].indices);
    }
  }
}

int64_t Batch::AddOperand(const Broadcast& broadcast, int64_t offset) {
  Operand& operand = operands_.emplace_back();
  operand.data = offset;
  operand.type = static_cast<int32_t>(broadcast.dtype);
  for (auto dim = broadcast.dims.rbegin(); dim != broadcast.dims.rend(); ++dim) {
    operand.sizes[operand.rank] = MakeDivisor(dim->size);
    operand.strides[operand.rank++] = dim->stride;
  }
  return AddTable(std::span(&operand, 1));
}

void Batch::AddLaunches(size_t index) {
  const auto first = std::ssize(launches_);
  for (size_t m = 0; m < members_.size(); ++m) {
    Member& member = members_[m];
    const Op& op = member.job->plan->ops[index];
    const DeviceKernel& kernel = KernelOf(*member.job, index);
    const auto buffer_of = [&](const std::optional<Broadcast>& operand) {
      return operand ? member.values[operand->value].buffer : nullptr;
    };
    const std::array sources = {member.values[op.x].buffer, buffer_of(op.mask),
                                buffer_of(op.weights)};
    auto shared = std::find_if(launches_.begin() + first, launches_.end(), [&](const Launches& l) {
      return l.sources == sources && l.kernel->narrow == kernel.narrow &&
             (l.kernel == &kernel || l.kernel->passes == kernel.passes);
    });
    if (shared == launches_.end()) shared = launches_.insert(shared, {&kernel, sources});
    if (kernel.samples > shared->kernel->samples) shared->kernel = &kernel;
    shared->cost += kernel.cost();
    const auto flag = static_cast<int64_t>((m * member.ops.size() + index) * sizeof(int32_t));
    shared->jobs.emplace_back(member.ops[index]).overflow = overflows_offset_ + flag;
  }
}

}  // namespace poolserve::opencl
