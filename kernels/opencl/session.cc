#include "kernels/opencl/session.h"

#include <algorithm>
#include <bit>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace poolserve::opencl {
namespace {

// What a request adds to the demand for a program, however small it is.
constexpr double kLeastCostOfAJob = 1 << 14;

void UploadWhole(DeviceQueue& queue, const TensorView& tensor, const cl::Buffer& buffer) {
  std::vector<Upload> pieces;
  int64_t offset = 0;
  for (const ByteRange range : tensor.ranges) {
    pieces.push_back({offset, range});
    offset += std::ssize(range);
  }
  queue.Write(buffer, pieces);
  queue.commands().finish();  // Other queues will read it.
}

double SecondsBetween(const cl::Event& first, const cl::Event& last) {
  return 1e-9 * static_cast<double>(last.getProfilingInfo<CL_PROFILING_COMMAND_END>() -
                                    first.getProfilingInfo<CL_PROFILING_COMMAND_START>());
}

}  // namespace

Session::Session(const cl::Device& device, const OpenClOptions& options,
                 std::atomic<int64_t>& compiles)
    : device_(device),
      context_(device),
      programs_(context_, device, options, compiles),
      memory_(context_, device) {}

void Session::Run(std::span<Job* const> jobs) {
  try {
    RunOnce(jobs);
  } catch (const cl::Error& error) {
    // A driver may allocate only at a buffer's first use, so the whole batch is tried again.
    if (!IsLackOfMemory(error) && error.err() != CL_OUT_OF_RESOURCES) throw;
    memory_.Release();
    RunOnce(jobs);
  }
}

void Session::RunOnce(std::span<Job* const> jobs) {
  std::unique_ptr<DeviceQueue> queue;
  if (const std::lock_guard lock(mutex_); !idle_queues_.empty()) {
    queue = std::move(idle_queues_.back());
    idle_queues_.pop_back();
  }
  if (queue == nullptr) queue = std::make_unique<DeviceQueue>(context_, device_);
  RunOn(*queue, jobs);
  const std::lock_guard lock(mutex_);
  idle_queues_.push_back(std::move(queue));
}

void Session::RunOn(DeviceQueue& queue, std::span<Job* const> jobs) {
  std::vector<cl::Buffer> copies;  // They must outlast an eviction.
  const Batch batch(jobs, [&](const Job& job, ValueId value) -> cl_mem {
    if (job.owners[value]->expired()) return nullptr;
    const TensorView& tensor = *job.inputs[value];
    const auto fill = [&](const cl::Buffer& buffer) { UploadWhole(queue, tensor, buffer); };
    return copies.emplace_back(memory_.CopyOf(*job.owners[value], ByteSize(tensor.type), fill))();
  });
  if (batch.arena_bytes() > memory_.max_buffer_bytes()) {
    if (jobs.size() == 1) {
      return jobs[0]->Fail(absl::ResourceExhaustedError(
          absl::StrCat("the request needs a buffer of ", batch.arena_bytes(),
                       " bytes; the device's limit is ", memory_.max_buffer_bytes())));
    }
    // Requests that read little of a large input can add up to this.
    RunOn(queue, jobs.first(jobs.size() / 2));
    return RunOn(queue, jobs.subspan(jobs.size() / 2));
  }
  const std::shared_ptr<const cl::Buffer> arena = memory_.Take(batch.arena_bytes());
  // If a call throws, earlier ones must not still be running when another batch takes the arena.
  absl::Cleanup drain = [&] { clFinish(queue.commands()()); };

  queue.Write(*arena, batch.uploads());
  std::vector<cl::Event> events;
  for (const Launches& launches : batch.launches()) {
    for (const Pass& pass : launches.kernel->passes) {
      events.push_back(Launch(queue, *arena, launches, pass));
    }
  }
  queue.Read(*arena, batch.downloads());
  if (!events.empty()) {
    cl::Event::waitForEvents(events);  // This is what reports a kernel that failed as it ran.
    const double seconds = SecondsBetween(events.front(), events.back());
    for (Job* job : jobs) job->kernel_seconds = seconds;
  }
  std::move(drain).Cancel();
  batch.ReportOverflows();
}

cl::Event Session::Launch(const DeviceQueue& queue, const cl::Buffer& arena,
                          const Launches& launches, Pass pass) {
  const auto requests = static_cast<double>(launches.jobs.size());
  CompiledProgram& program = programs_.Find(pass, launches.kernel->narrow,
                                            std::max(launches.cost, kLeastCostOfAJob * requests));
  const int64_t samples = launches.kernel->samples;
  const auto useful = static_cast<int64_t>(std::bit_ceil<uint64_t>(pass.WorkItems(samples)));
  pass.group_size = static_cast<int>(std::max<int64_t>(
      std::min<int64_t>({pass.group_size, program.max_group_size, useful}), pass.Workers()));
  const int64_t work_items = CeilDiv(pass.WorkItems(samples), pass.group_size) * pass.group_size;

  const std::lock_guard lock(program.arguments_mutex);
  cl_uint argument = 0;
  program.kernel.setArg(argument++, pass.params);
  program.kernel.setArg(argument++, launches.jobs_offset);
  program.kernel.setArg(argument++, arena);
  for (cl_mem source : launches.sources) {
    cl_mem buffer = source != nullptr ? source : arena();
    program.kernel.setArg(argument++, sizeof(cl_mem), static_cast<const void*>(&buffer));
  }
  program.kernel.setArg(argument, cl::Local(pass.LocalBytes()));
  cl::Event event;
  queue.commands().enqueueNDRangeKernel(
      program.kernel, cl::NullRange, cl::NDRange(work_items, launches.jobs.size(), pass.Splits()),
      cl::NDRange(pass.group_size, 1, 1), nullptr, &event);
  return event;
}

}  // namespace poolserve::opencl
