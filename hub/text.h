// Small text helpers for ids, addresses and paths.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace fuseline::hub {

inline std::string_view trim(std::string_view value) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = value.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return value.substr(first, value.find_last_not_of(kSpace) - first + 1);
}

inline bool contains(std::string_view value, std::string_view part) {
  return value.find(part) != std::string_view::npos;
}

inline std::string lower(std::string_view value) {
  std::string result(value);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

// Keeps empty parts, so the result is never empty.
inline std::vector<std::string_view> split(std::string_view value, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = value.find(separator); end != std::string_view::npos; end = value.find(separator)) {
    parts.push_back(value.substr(0, end));
    value.remove_prefix(end + 1);
  }
  parts.push_back(value);
  return parts;
}

inline bool is_control(char c) { return static_cast<unsigned char>(c) < 0x20 || c == 0x7f; }

inline bool is_hex(std::string_view value, size_t digits) {
  return value.size() == digits && value.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

inline bool is_commit(std::string_view value) { return is_hex(value, 40); }

// Whether `path` is relative, and stays inside whatever folder it is joined to.
inline bool is_inner_path(std::string_view path) {
  return std::ranges::none_of(path, is_control) &&
         std::ranges::none_of(split(path, '/'), [](std::string_view part) {
           return part.empty() || part == "." || part == "..";
         });
}

}  // namespace fuseline::hub
