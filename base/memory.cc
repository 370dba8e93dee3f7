#include "base/memory.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

#include "base/cgroup.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

// From lines of "NAME NUMBER [UNIT]".
std::optional<int64_t> named_number(const fs::path& path, std::string_view wanted) {
  std::ifstream file(path);
  std::string name;
  for (int64_t number = 0; file >> name >> number;
       file.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if (name == wanted) return number;
  }
  return std::nullopt;
}

std::optional<MemoryRoom> machine_room(const fs::path& root) {
  const auto available = named_number(root / "proc/meminfo", "MemAvailable:");
  if (!available) return std::nullopt;
  return MemoryRoom{.free_bytes = *available * 1024,
                    .total_bytes = named_number(root / "proc/meminfo", "MemTotal:").value_or(0) * 1024};
}

// No limit is spelt "max" in version 2, and as a huge number in version 1.
std::optional<MemoryRoom> group_room(const Cgroup& group) {
  int64_t limit = 0;
  int64_t used = 0;
  std::ifstream(group.folder / (group.v2 ? "memory.max" : "memory.limit_in_bytes")) >> limit;
  std::ifstream(group.folder / (group.v2 ? "memory.current" : "memory.usage_in_bytes")) >> used;
  if (limit <= 0) return std::nullopt;
  for (const std::string pages : {"active_file", "inactive_file"})
    used -= named_number(group.folder / "memory.stat", group.v2 ? pages : "total_" + pages).value_or(0);
  return MemoryRoom{
      .free_bytes = limit - std::clamp<int64_t>(used, 0, limit), .total_bytes = limit, .cgroup = true};
}

}  // namespace

std::optional<MemoryRoom> memory_room(const fs::path& root) {
  std::optional<MemoryRoom> least = machine_room(root);
  for (const Cgroup& group : own_cgroups("memory", root)) {
    const std::optional<MemoryRoom> room = group_room(group);
    if (room && (!least || room->free_bytes < least->free_bytes)) least = room;
  }
  return least;
}

}  // namespace fuseline
