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
  if (name == "float8" || name == "float8_e4m3fn") return "fp8";
  return name;
}

}  // namespace

std::optional<ByteType> choose_byte_type(std::string_view typed, const DeviceInfo& device) {
  const auto found = std::ranges::find(device.byte_types, usual_spelling(typed), byte_type_name);
  return found != device.byte_types.end() ? std::optional(*found) : std::nullopt;
}

DType choose_precision(std::string_view typed, const DeviceInfo& device, DType stored) {
  const std::string request = usual_spelling(typed);
  const std::vector<DType>& offered = device.precisions;
  if (request == "auto" || choose_byte_type(typed, device)) {
    const bool needs_range = stored == DType::kBF16 && offered.front() == DType::kF16;
    return needs_range && std::ranges::find(offered, stored) != offered.end() ? stored : offered.front();
  }
  std::string choices = "auto";
  for (const DType type : offered) {
    if (request == dtype_name(type)) return type;
    choices += text(", {}", dtype_name(type));
  }
  for (const ByteType type : device.byte_types) choices += text(", {}", byte_type_name(type));
  choices.replace(choices.rfind(','), 1, " or");
  constexpr std::array<std::string_view, 5> kKnown = {"fp32", "fp16", "bf16", "int8", "fp8"};
  if (std::ranges::find(kKnown, request) == kKnown.end()) {
    fail(Code::kInvalidArgument, "\"{}\" is no precision; use --precision {}", typed, choices);
  }
  fail(Code::kUnsupported, "{} does not compute in {}; use --precision {}", device.id, request, choices);
}

}  // namespace fuseline
