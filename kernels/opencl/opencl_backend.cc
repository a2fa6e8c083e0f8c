#include "kernels/opencl/opencl_backend.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/opencl/algorithms.h"
#include "kernels/opencl/session.h"

namespace poolserve {
namespace opencl {
namespace {

// NVIDIA and AMD run any kernel at this size, and larger groups only wait longer at barriers.
constexpr size_t kLargestGroup = 256;

DeviceLimits LimitsOf(const cl::Device& device) {
  const size_t group_size =
      std::min({kLargestGroup, device.getInfo<CL_DEVICE_MAX_WORK_GROUP_SIZE>(),
                device.getInfo<CL_DEVICE_MAX_WORK_ITEM_SIZES>()[0]});
  return {static_cast<int>(std::bit_floor(group_size)),
          static_cast<int64_t>(device.getInfo<CL_DEVICE_LOCAL_MEM_SIZE>()),
          static_cast<int64_t>(device.getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>())};
}

bool IsHostCpu(const cl::Device& device) {
  return (device.getInfo<CL_DEVICE_TYPE>() & CL_DEVICE_TYPE_CPU) != 0;
}

// A batch cannot be cut once it is on the device, so it is a single tile.
class OneTile : public Execution {
 public:
  explicit OneTile(std::function<void()> run) : run_(std::move(run)) {}

  int64_t NextStage() override { return std::exchange(tiles_, 0); }
  void RunTile(int64_t /*tile*/) override { run_(); }

 private:
  const std::function<void()> run_;
  int64_t tiles_ = 1;
};

class OpenClBackend : public Backend {
 public:
  OpenClBackend(size_t number, const cl::Device& device, OpenClOptions options)
      : name_(absl::StrCat("opencl:", number)),
        description_(absl::StrCat(device.getInfo<CL_DEVICE_NAME>(), ", driver ",
                                  device.getInfo<CL_DRIVER_VERSION>())),
        kind_(IsHostCpu(device) ? Kind::kHostBehindDriver : Kind::kAccelerator),
        device_(device),
        options_(std::move(options)),
        algorithms_(MakeAlgorithms(LimitsOf(device))) {}

  const std::string& name() const override { return name_; }
  std::string description() const override { return description_; }
  Kind kind() const override { return kind_; }
  std::span<const Algorithm> algorithms() const override { return algorithms_; }

  // About what one staging slot holds.
  double max_batch_cost() const override { return 1 << 21; }

  std::unique_ptr<Execution> Start(std::span<Job* const> jobs, BufferPool& /*pool*/,
                                   int /*threads*/) override {
    return std::make_unique<OneTile>(
        [this, batch = std::vector(jobs.begin(), jobs.end())]() mutable {
          std::erase_if(batch, [](const Job* job) { return job->failed(); });
          if (batch.empty()) return;
          const absl::Status status = WithSession([&](Session& session) { session.Run(batch); });
          if (status.ok()) return;
          for (Job* job : batch) job->Fail(status);
        });
  }

  void WarmUp(const Kernel& kernel) override {
    const auto& prepared = static_cast<const DeviceKernel&>(kernel);
    // A failure shows when the kernel runs.
    WithSession([&](Session& session) {
      for (const Pass& pass : prepared.passes) session.programs().Specialize(pass, prepared.narrow);
    }).IgnoreError();
  }

  void Recover() override {
    const std::lock_guard lock(mutex_);
    fault_ = absl::OkStatus();
  }

  void Tidy() override {
    if (const auto session = Current()) session->memory().DropOrphans();
  }

  BackendStats stats() const override {
    const auto session = Current();
    BackendStats stats = session != nullptr ? session->memory().stats() : BackendStats{};
    stats.compiles = compiles_;
    return stats;
  }

 private:
  std::shared_ptr<Session> Current() const {
    const std::lock_guard lock(mutex_);
    return session_;
  }

  // Opens the device if need be. After a fault a context may be useless, so it is dropped.
  absl::Status WithSession(const std::function<void(Session&)>& work) {
    std::shared_ptr<Session> session;
    try {
      std::unique_lock opening(opening_mutex_);
      if (const std::lock_guard lock(mutex_); !fault_.ok()) return fault_;
      session = Current();
      if (session == nullptr) {
        session = std::make_shared<Session>(device_, options_, compiles_);
        const std::lock_guard lock(mutex_);
        session_ = session;
      }
      opening.unlock();
      work(*session);
      return absl::OkStatus();
    } catch (const std::bad_alloc&) {
      return absl::UnavailableError("there is no memory for the batch");
    } catch (const cl::Error& error) {
      if (IsLackOfMemory(error)) {
        return absl::UnavailableError(absl::StrCat(name_, " is out of memory: ", Describe(error)));
      }
      absl::Status fault =
          absl::FailedPreconditionError(absl::StrCat(name_, " has failed: ", Describe(error)));
      if (const std::lock_guard lock(mutex_); session_ == session) {
        session_ = nullptr;
        fault_ = fault;
      }
      return fault;
    }
  }

  const std::string name_;
  const std::string description_;
  const Kind kind_;
  const cl::Device device_;
  const OpenClOptions options_;
  const std::vector<Algorithm> algorithms_;
  std::atomic<int64_t> compiles_ = 0;

  std::mutex opening_mutex_;
  mutable std::mutex mutex_;
  std::shared_ptr<Session> session_;
  absl::Status fault_;
};

std::vector<cl::Device> FindDevices(const LogSink& log) {
  std::vector<cl::Platform> platforms;
  try {
    cl::Platform::get(&platforms);
  } catch (const cl::Error& error) {
    if (error.err() != CL_PLATFORM_NOT_FOUND_KHR) {
      log({true, "cannot list OpenCL's platforms", "", Describe(error)});
    }
  }
  std::vector<cl::Device> found;
  for (const cl::Platform& platform : platforms) {
    try {
      std::vector<cl::Device> devices;
      platform.getDevices(CL_DEVICE_TYPE_ALL, &devices);
      std::ranges::copy_if(devices, std::back_inserter(found), [](const cl::Device& device) {
        return device.getInfo<CL_DEVICE_AVAILABLE>() && device.getInfo<CL_DEVICE_ENDIAN_LITTLE>() &&
               device.getInfo<CL_DEVICE_COMPILER_AVAILABLE>();
      });
    } catch (const cl::Error& error) {
      log({true, "cannot list a platform's devices", "", Describe(error)});
    }
  }
  return found;
}

}  // namespace
}  // namespace opencl

std::vector<std::unique_ptr<Backend>> MakeOpenClBackends(const OpenClOptions& options) {
  // PoCL would otherwise compile again, during a launch, for each size of work-group.
  setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", /*overwrite=*/0);
  std::vector<std::unique_ptr<Backend>> backends;
  try {
    std::vector<cl::Device> devices = opencl::FindDevices(options.log);
    std::ranges::stable_sort(devices, {}, opencl::IsHostCpu);
    for (const cl::Device& device : devices) {
      backends.push_back(std::make_unique<opencl::OpenClBackend>(backends.size(), device, options));
    }
  } catch (const cl::Error& error) {
    options.log({true, "cannot describe a device", "", opencl::Describe(error)});
  }
  return backends;
}

}  // namespace poolserve
