// The OpenCL backend: OpenCL C 1.2 kernels, for any device that the ICD loader finds.

#ifndef POOLSERVE_KERNELS_OPENCL_OPENCL_BACKEND_H_
#define POOLSERVE_KERNELS_OPENCL_OPENCL_BACKEND_H_

#include <memory>
#include <string>
#include <vector>

#include "kernels/core/backend.h"
#include "kernels/core/log_sink.h"

namespace poolserve {

struct OpenClOptions {
  std::string cache_root;  // Program binaries are kept in a folder there, unless it is empty.
  LogSink log = DiscardLogLine;
  // For each device. Past this, requests with new traits run on the slower general programs.
  int max_specialized_programs = 256;
  // Makes a request wait for its specialized programs. For tests and benchmarks.
  bool specialize_at_once = false;
};

// One backend for each device, called "opencl:0" and so on, with GPUs first. A device is not opened
// until it is used. It sets a variable for PoCL, so call it before the process has other threads.
std::vector<std::unique_ptr<Backend>> MakeOpenClBackends(const OpenClOptions& options = {});

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_OPENCL_OPENCL_BACKEND_H_
