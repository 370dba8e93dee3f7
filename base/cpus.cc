#include "base/cpus.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace fuseline {
namespace {

namespace fs = std::filesystem;

int affinity_cpus() {
  std::vector<cpu_set_t> mask(16);  // 16,384 CPUs: the call fails if the kernel's mask is the larger.
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) == 0) return CPU_COUNT_S(bytes, mask.data());
  return static_cast<int>(std::thread::hardware_concurrency());
}

bool lists_cpu(const std::string& names) { return ("," + names + ",").find(",cpu,") != std::string::npos; }

// This process's group, from lines of "ID:CONTROLLERS:PATH". Version 2 lists no controllers.
std::optional<fs::path> own_group(const fs::path& root, bool v2) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path)) {
    if (v2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return std::nullopt;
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

struct Mount {
  std::string top;  // The folder of the file system that appears at `point`.
  std::string point;
  std::string type;
  std::string options;
};

// "ID PARENT DEVICE TOP POINT FLAGS [TAG...] - TYPE SOURCE OPTIONS"
Mount parse_mount(const std::string& line) {
  Mount mount;
  std::istringstream fields(line);
  std::string other;
  fields >> other >> other >> other >> mount.top >> mount.point;
  while (fields >> other && other != "-") {
  }
  fields >> mount.type >> other >> mount.options;
  return mount;
}

}  // namespace

std::optional<double> cgroup_cpu_quota(const fs::path& root) {
  std::optional<double> tightest;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const Mount mount = parse_mount(line);
    const bool v2 = mount.type == "cgroup2";
    if (!v2 && (mount.type != "cgroup" || !lists_cpu(mount.options))) continue;
    const std::optional<fs::path> group = own_group(root, v2);
    if (!group) continue;

    fs::path folder = root / fs::path(mount.point).relative_path();
    for (const fs::path& part : "." / group->lexically_relative(mount.top)) {
      if (part == "..") break;  // The group lies outside what this mount shows.
      folder /= part;
      const std::optional<double> quota = read_quota(folder, v2);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    }
  }
  return tightest;
}

int usable_cpus() {
  double cpus = affinity_cpus();
  if (const std::optional<double> quota = cgroup_cpu_quota()) cpus = std::min(cpus, *quota);
  return std::max(static_cast<int>(cpus), 1);
}

}  // namespace fuseline
