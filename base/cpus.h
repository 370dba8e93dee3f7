// How many CPUs this process may really use. Every pool is sized from this, never from the machine.
#pragma once

#include <filesystem>
#include <optional>

namespace fuseline {

// The smaller of the affinity mask's size and the cgroup quota, rounded down; at least 1. Threads beyond the
// quota would be throttled together for the rest of each period, which shows as latency.
int usable_cpus();

// The tightest CPU quota, in CPUs, on this process's cgroup (v1 or v2) and those above it; absent if there is
// none. /proc and the cgroup mounts are looked up under `root`.
std::optional<double> cgroup_cpu_quota(const std::filesystem::path& root = "/");

}  // namespace fuseline
