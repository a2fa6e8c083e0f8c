// How the engine and the backends tell an operator what no request's answer shows.

#ifndef POOLSERVE_KERNELS_CORE_LOG_SINK_H_
#define POOLSERVE_KERNELS_CORE_LOG_SINK_H_

#include <functional>
#include <string>

namespace poolserve {

struct LogLine {
  bool is_warning;
  const char* event;
  std::string subject;  // A device or a file.
  std::string detail;
};

// Called from any thread.
using LogSink = std::function<void(const LogLine&)>;

inline void DiscardLogLine(const LogLine& /*line*/) {}

}  // namespace poolserve

#endif  // POOLSERVE_KERNELS_CORE_LOG_SINK_H_
