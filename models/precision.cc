#include "models/precision.h"

#include <algorithm>
#include <array>
#include <string>

#include "base/ascii.h"
#include "base/status.h"

namespace fuseline {
namespace {

std::string usual_spelling(std::string_view typed) {
  std::string name = ascii_lower(typed);
  if (name == "float32") return "fp32";
  if (name == "float16" || name == "half") return "fp16";
  if (name == "bfloat16") return "bf16";
  return name;
}

}  // namespace

DType choose_precision(std::string_view typed, const DeviceInfo& device, DType stored) {
  const std::string request = usual_spelling(typed);
  const std::vector<DType>& offered = device.precisions;
  if (request == "auto") {
    const bool needs_range = stored == DType::kBF16 && offered.front() == DType::kF16;
    return needs_range && std::ranges::find(offered, stored) != offered.end() ? stored : offered.front();
  }
  std::string choices = "auto";
  for (const DType type : offered) {
    if (request == dtype_name(type)) return type;
    choices += text("{}{}", type == offered.back() ? " or " : ", ", dtype_name(type));
  }
  constexpr std::array<std::string_view, 5> kKnown = {"fp32", "fp16", "bf16", "int8", "fp8"};
  if (std::ranges::find(kKnown, request) == kKnown.end()) {
    fail(Code::kInvalidArgument, "\"{}\" is no precision; use --precision {}", typed, choices);
  }
  fail(Code::kUnsupported, "{} does not compute in {}; use --precision {}", device.id, request, choices);
}

}  // namespace fuseline
