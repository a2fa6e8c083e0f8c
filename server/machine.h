// What this process may use, and what it is using.

#ifndef POOLSERVE_SERVER_MACHINE_H_
#define POOLSERVE_SERVER_MACHINE_H_

#include <cstdint>
#include <optional>
#include <string>

namespace poolserve::server {

struct Machine {
  int cpus = 1;  // Within the affinity mask and the cgroup's quota.
  int64_t physical_memory_bytes = 0;
  std::optional<int64_t> cgroup_memory_bytes;  // If it is below the physical memory.
};

// Reads cgroups of version 1 or 2, from /proc and /sys below `root`.
Machine InspectMachine(const std::string& root = "");

struct MemoryUse {
  int64_t resident_bytes = 0;
  // Leaves out mapped files, which the kernel can drop, and clients' shared memory.
  int64_t anonymous_bytes = 0;
};

MemoryUse MeasureMemory();

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_MACHINE_H_
