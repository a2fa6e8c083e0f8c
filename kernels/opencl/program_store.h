// A device's compiled programs.

#ifndef POOLSERVE_KERNELS_OPENCL_PROGRAM_STORE_H_
#define POOLSERVE_KERNELS_OPENCL_PROGRAM_STORE_H_

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "kernels/core/cache_folder.h"
#include "kernels/opencl/bindings.h"
#include "kernels/opencl/device_kernel.h"
#include "kernels/opencl/opencl_backend.h"

namespace poolserve::opencl {

struct CompiledProgram {
  cl::Kernel kernel;
  int max_group_size;          // A power of two.
  std::mutex arguments_mutex;  // Hold it from setting the arguments until the launch is queued.
};

// Thread-safe. Each source has a general program, which reads a pass's traits as it runs and so
// serves any request at once. Traits that prove to be in demand get a specialized program, compiled
// on a thread of its own. The two give the same bits, and no shape is ever part of a program.
class ProgramStore {
 public:
  // Builds the general programs. Adds one to `compiles` for each program that is not on disk.
  ProgramStore(cl::Context context, cl::Device device, const OpenClOptions& options,
               std::atomic<int64_t>& compiles);
  ~ProgramStore();

  // The best program that is ready. `cost` is the work that it is about to do.
  CompiledProgram& Find(const Pass& pass, bool narrow, double cost);
  // Blocks until the specialized program is ready, unless there is no room for one.
  void Specialize(const Pass& pass, bool narrow);

 private:
  struct Entry {
    Source source;
    std::string flags;
    double demand = 0;
    bool ordered = false;
    bool settled = false;                      // It has been built, or has failed to.
    std::unique_ptr<CompiledProgram> program;  // Null until then, and after a failure.
  };

  Entry& NoteDemand(const Pass& pass, bool narrow, double cost);
  void CompileOrders();
  std::unique_ptr<CompiledProgram> Build(Source source, std::string flags) const;

  const cl::Context context_;
  const cl::Device device_;
  const OpenClOptions& options_;
  const CacheFolder binaries_;
  std::atomic<int64_t>& compiles_;
  std::map<Source, std::unique_ptr<CompiledProgram>> general_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Entry> entries_;
  std::deque<Entry*> orders_;
  int orders_made_ = 0;
  bool stopping_ = false;
  std::thread compiler_;
};

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_PROGRAM_STORE_H_
