// The AMD GPUs that there are kernels for. This header needs no toolkit.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace fuseline {

struct AmdTarget {
  std::string_view name;
  std::string_view family;  // The target whose default tuning entries it takes.
  uint64_t version = 0;     // As the kernel's driver writes it: 10,000 * major + 100 * minor + step.
};

inline constexpr std::array<AmdTarget, 5> kAmdTargets = {{{"gfx90a", "gfx90a", 90010},
                                                          {"gfx942", "gfx942", 90402},
                                                          {"gfx1100", "gfx1100", 110000},
                                                          {"gfx1101", "gfx1100", 110001},
                                                          {"gfx1102", "gfx1100", 110002}}};

// Whether the driver offers one of them. Others do not count, as many processors have a small GPU built in.
inline bool has_amd_gpu(const std::filesystem::path& root = "/") {
  std::error_code ignored;
  if (!std::filesystem::exists(root / "dev/kfd", ignored)) return false;
  for (const auto& node :
       std::filesystem::directory_iterator(root / "sys/class/kfd/kfd/topology/nodes", ignored)) {
    std::ifstream properties(node.path() / "properties");
    std::string key;
    for (uint64_t value = 0; properties >> key >> value;) {
      if (key == "gfx_target_version" && std::ranges::count(kAmdTargets, value, &AmdTarget::version) > 0)
        return true;
    }
  }
  return false;
}

}  // namespace fuseline
