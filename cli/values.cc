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
#include "hub/files.h"
#include "server/escape.h"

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

bool is_secret(std::string_view value) {
  return !value.empty() && std::ranges::all_of(value, [](char c) { return c >= ' ' && c <= '~'; });
}

}  // namespace

std::string_view trimmed(std::string_view value) {
  constexpr std::string_view kSpace = " \t\r\n";
  value.remove_prefix(std::min(value.find_first_not_of(kSpace), value.size()));
  return value.substr(0, value.find_last_not_of(kSpace) + 1);
}

std::vector<std::string_view> split_list(std::string_view value) {
  std::vector<std::string_view> parts;
  for (size_t comma = 0; comma != std::string_view::npos; value.remove_prefix(comma + 1)) {
    comma = value.find(',');
    parts.push_back(trimmed(value.substr(0, comma)));
  }
  return parts;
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

double parse_fraction(std::string_view value) {
  const auto [number, unit] = split_quantity(value);
  if (unit.empty() && number >= 0 && number <= 1) return number;
  fail(Code::kInvalidArgument, "must be a number from 0 to 1, such as 0.995");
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

std::string parse_secret(std::string_view value) {
  value = trimmed(value);
  if (!is_secret(value)) fail(Code::kInvalidArgument, "must be printable ASCII, and not empty");
  return std::string(value);
}

std::string read_secret(std::string_view path) {
  const std::optional<std::string> contents = hub::read_file(parse_path(path));
  if (!contents) fail(Code::kInvalidArgument, "must be a file that this user can read");
  const std::string ascii = without_byte_order_mark(*contents);
  if (!is_secret(trimmed(ascii)))
    fail(Code::kInvalidArgument, "must be a file with one line of printable ASCII");
  return std::string(trimmed(ascii));
}

std::filesystem::path parse_path(std::string_view value) {
  if (trimmed(value).empty()) fail(Code::kInvalidArgument, "must be the path of a file");
  return hub::expand_home(trimmed(value));
}

std::string parse_header_name(std::string_view value) {
  std::string name = ascii_lower(trimmed(value));
  if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos) {
    fail(Code::kInvalidArgument, "must be the name of a header, such as X-Forwarded-For");
  }
  return name;
}

std::vector<std::string> parse_origins(std::string_view value) {
  std::vector<std::string> origins;
  for (std::string_view origin : split_list(value)) {
    if (origin.ends_with('/')) origin.remove_suffix(1);
    if (origin.empty()) continue;
    const size_t scheme = origin.find("://");
    const bool whole =
        scheme != std::string_view::npos && origin.find_first_of("/* ", scheme + 3) == std::string_view::npos;
    if (!whole && origin != "*" && origin != "null") {
      fail(Code::kInvalidArgument, "must be *, or origins such as https://example.com:8443, with no path");
    }
    origins.push_back(ascii_lower(origin));
  }
  return origins;
}

}  // namespace fuseline
