// Where the limits on this process are written.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace fuseline {

struct Cgroup {
  std::filesystem::path folder;
  bool v2 = false;
};

// This process's group for `controller`, such as "cpu", and the visible groups above it. /proc and the cgroup
// mounts are looked up under `root`.
std::vector<Cgroup> own_cgroups(const std::string& controller, const std::filesystem::path& root);

}  // namespace fuseline
