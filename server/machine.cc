#include "server/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

#include "absl/strings/str_split.h"

namespace poolserve::server {
namespace {

namespace fs = std::filesystem;

// The folders of the process's cgroup and of its ancestors, whose limits all apply. In a container
// only the last may exist.
std::vector<fs::path> CgroupFolders(const std::string& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    const bool version2 = fields[1].empty();
    if (!version2 && std::ranges::count(controllers, controller) == 0) continue;
    folders.push_back(fs::path(root + "/sys/fs/cgroup") / (version2 ? "" : controller));
    for (const fs::path& part : fs::path(fields[2]).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

// 0 for a file that is missing, or that says "max".
int64_t ReadNumber(const fs::path& path, int position = 0) {
  std::ifstream file(path);
  int64_t value = 0;
  for (int i = 0; i <= position; ++i) file >> value;
  return value;
}

}  // namespace

Machine InspectMachine(const std::string& root) {
  Machine machine;
  cpu_set_t allowed;
  machine.cpus = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  const auto limit_cpus = [&](int64_t quota, int64_t period) {
    if (quota <= 0 || period <= 0) return;
    machine.cpus = static_cast<int>(std::min<int64_t>(machine.cpus, (quota + period - 1) / period));
  };
  for (const fs::path& folder : CgroupFolders(root, "cpu")) {
    limit_cpus(ReadNumber(folder / "cpu.max"), ReadNumber(folder / "cpu.max", 1));
    limit_cpus(ReadNumber(folder / "cpu.cfs_quota_us"), ReadNumber(folder / "cpu.cfs_period_us"));
  }

  machine.physical_memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path& folder : CgroupFolders(root, "memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      const int64_t limit = ReadNumber(folder / name);
      if (limit > 0 &&
          limit < machine.cgroup_memory_bytes.value_or(machine.physical_memory_bytes)) {
        machine.cgroup_memory_bytes = limit;
      }
    }
  }
  return machine;
}

MemoryUse MeasureMemory() {
  int64_t size = 0;
  int64_t resident = 0;
  int64_t shared = 0;
  std::ifstream("/proc/self/statm") >> size >> resident >> shared;
  const int64_t page = sysconf(_SC_PAGESIZE);
  return {resident * page, (resident - shared) * page};
}

}  // namespace poolserve::server
