#include "base/cpus.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <thread>
#include <vector>

#include "base/cgroup.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

int affinity_cpus() {
  std::vector<cpu_set_t> mask(16);  // 16,384 CPUs: the call fails if the kernel's mask is the larger.
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) == 0) return CPU_COUNT_S(bytes, mask.data());
  return static_cast<int>(std::thread::hardware_concurrency());
}

// No limit is spelt "max" in version 2 and -1 in version 1.
std::optional<double> read_quota(const fs::path& group, bool v2) {
  double quota = 0;
  double period = 0;
  if (v2) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

}  // namespace

std::optional<double> cgroup_cpu_quota(const fs::path& root) {
  std::optional<double> tightest;
  for (const Cgroup& group : own_cgroups("cpu", root)) {
    const std::optional<double> quota = read_quota(group.folder, group.v2);
    if (quota && (!tightest || *quota < *tightest)) tightest = quota;
  }
  return tightest;
}

int usable_cpus() {
  double cpus = affinity_cpus();
  if (const std::optional<double> quota = cgroup_cpu_quota()) cpus = std::min(cpus, *quota);
  return std::max(static_cast<int>(cpus), 1);
}

}  // namespace fuseline
