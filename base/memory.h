// How much more memory this process may take before the system kills it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace fuseline {

struct MemoryRoom {
  int64_t free_bytes = 0;   // Cached files count as free, and swap does not.
  int64_t total_bytes = 0;  // The machine's memory, or the cgroup's limit.
  bool cgroup = false;
};

// The least that the machine and this process's cgroups (v1 or v2) leave; absent if none of them says. /proc
// and the cgroup mounts are looked up under `root`.
std::optional<MemoryRoom> memory_room(const std::filesystem::path& root = "/");

}  // namespace fuseline
