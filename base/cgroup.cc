#include "base/cgroup.h"

#include <fstream>
#include <optional>
#include <sstream>

namespace fuseline {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& names, const std::string& name) {
  return ("," + names + ",").find("," + name + ",") != std::string::npos;
}

// This process's group, from lines of "ID:CONTROLLERS:PATH". Version 2 lists no controllers.
std::optional<fs::path> own_group(const fs::path& root, const std::string& controller, bool v2) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path)) {
    if (v2 ? controllers.empty() : lists(controllers, controller)) return path;
  }
  return std::nullopt;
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

std::vector<Cgroup> own_cgroups(const std::string& controller, const fs::path& root) {
  std::vector<Cgroup> groups;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const Mount mount = parse_mount(line);
    const bool v2 = mount.type == "cgroup2";
    if (!v2 && (mount.type != "cgroup" || !lists(mount.options, controller))) continue;
    const std::optional<fs::path> group = own_group(root, controller, v2);
    if (!group) continue;

    fs::path folder = root / fs::path(mount.point).relative_path();
    for (const fs::path& part : "." / group->lexically_relative(mount.top)) {
      if (part == "..") break;  // The group lies outside what this mount shows.
      folder /= part;
      groups.push_back({folder, v2});
    }
  }
  return groups;
}

}  // namespace fuseline
