#include "cli/values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "base/ascii.h"
#include "base/status.h"

namespace fuseline {
namespace {

struct Quantity {
  double number =
      std::numeric_limits<double>::quiet_NaN();  // If there is none; it then fails every range check.
  std::string unit;                              // In lower case.
};

Quantity split_quantity(std::string_view value) {
  value = trimmed(value);
  Quantity quantity;
  const char* end = std::from_chars(value.begin(), value.end(), quantity.number).ptr;
  quantity.unit = ascii_lower(trimmed({end, value.end()}));
  return quantity;
}

}  // namespace

std::string_view trimmed(std::string_view value) {
  constexpr std::string_view kSpace = " \t\r\n";
  value.remove_prefix(std::min(value.find_first_not_of(kSpace), value.size()));
  return value.substr(0, value.find_last_not_of(kSpace) + 1);
}

int64_t parse_integer(std::string_view value, int64_t least, int64_t most) {
  const auto [number, unit] = split_quantity(value);
  if (unit.empty() && number >= static_cast<double>(least) && number <= static_cast<double>(most) &&
      number == std::floor(number)) {
    return static_cast<int64_t>(number);
  }
  fail(Code::kInvalidArgument, "must be a whole number from {} to {}", least, most);
}

int64_t parse_bytes(std::string_view value, int64_t most) {
  constexpr std::array<std::pair<std::string_view, double>, 7> kUnits = {
      {{"", 1}, {"k", 1e3}, {"m", 1e6}, {"g", 1e9}, {"ki", 0x1p10}, {"mi", 0x1p20}, {"gi", 0x1p30}}};
  auto [number, unit] = split_quantity(value);
  if (unit.ends_with('b')) unit.pop_back();
  for (const auto& [name, scale] : kUnits) {
    const double bytes = number * scale;
    if (name == unit && bytes >= 1 && bytes <= static_cast<double>(most)) return static_cast<int64_t>(bytes);
  }
  fail(Code::kInvalidArgument, "must be a size from 1 to {} bytes, such as 4096, 64MiB or 1GB", most);
}

Duration parse_seconds(std::string_view value) {
  const auto [number, unit] = split_quantity(value);
  if ((unit.empty() || unit == "s") && number >= 0 && number <= 86400) {
    return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(number));
  }
  fail(Code::kInvalidArgument, "must be a number of seconds from 0 to 86400");
}

size_t parse_choice(std::string_view value, std::initializer_list<std::string_view> choices) {
  const auto* found = std::ranges::find(choices, ascii_lower(trimmed(value)));
  if (found != choices.end()) return found - choices.begin();
  std::string list;
  for (const std::string_view choice : choices) list += text("{}{}", list.empty() ? "" : ", ", choice);
  fail(Code::kInvalidArgument, "must be one of {}", list);
}

bool parse_switch(std::string_view value) {
  return parse_choice(value, {"false", "true", "0", "1", "no", "yes", "off", "on"}) % 2 == 1;
}

}  // namespace fuseline
