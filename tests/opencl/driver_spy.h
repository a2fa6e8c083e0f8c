// Counts the backend's calls to OpenCL, and makes some fail. The linker sends them through here.

#ifndef POOLSERVE_TESTS_OPENCL_DRIVER_SPY_H_
#define POOLSERVE_TESTS_OPENCL_DRIVER_SPY_H_

#include <atomic>

namespace poolserve::test {

struct DriverSpy {
  std::atomic<int> allocations;
  std::atomic<int> compiles;
  std::atomic<int> launches;
  std::atomic<int> downloads;
  std::atomic<int> uploads;

  // So many of the next calls fail.
  std::atomic<int> failing_allocations;
  std::atomic<int> failing_launches;
  // While set, compiles and uploads wait.
  std::atomic<bool> holds_compiles;
  std::atomic<bool> holds_uploads;
  // Above 0, what devices report as the size of their largest buffer.
  std::atomic<int> max_buffer_bytes;

  void ResetCounts() { allocations = compiles = launches = downloads = uploads = 0; }
};

inline DriverSpy driver;

inline void Release(std::atomic<bool>& hold) {
  hold = false;
  hold.notify_all();
}

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_OPENCL_DRIVER_SPY_H_
