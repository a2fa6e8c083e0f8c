// All the tables for folding and finishing boxes of one shape. Most boxes of an op are alike, so
// each thread keeps the programs that it has used lately.

#ifndef POOLSERVE_KERNELS_CPU_BOX_PROGRAM_H_
#define POOLSERVE_KERNELS_CPU_BOX_PROGRAM_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/cpu/cpu_kernel.h"
#include "kernels/cpu/schedule.h"

namespace poolserve::cpu {

// A value for each output of a tile, stored for one period and then a finishing piece more.
class OutputTable {
 public:
  OutputTable() = default;
  OutputTable(const SimdTarget& target, DType dtype, std::vector<double> period, int64_t outputs);

  // Null if there is no table.
  const std::byte* At(int64_t output) const {
    if (bytes_.empty()) return nullptr;
    return bytes_.data() + (output < period_ ? output : output % period_) * element_bytes_;
  }
  int64_t size_bytes() const { return std::ssize(bytes_); }

 private:
  std::vector<std::byte> bytes_;
  int64_t period_ = 1;
  int64_t element_bytes_ = 0;
};

struct BoxProgram {
  // One for each channel. Empty for a box with no elements, or one that must be copied first.
  std::vector<Schedule> schedules;
  bool overreads = false;

  OutputTable counts;   // Unless a channel counts.
  OutputTable pads;     // Under count_include_pad.
  OutputTable origins;  // The rank, within the box, that each output's ranks are counted from.
};

// Without `dense`, the box has the strides of x.
std::shared_ptr<const BoxProgram> ProgramFor(const CpuKernel& kernel, const Box& box, bool dense);

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_BOX_PROGRAM_H_
