// For names that users may type in any case. No locale is consulted, and bytes outside ASCII are kept.
#pragma once

#include <string>
#include <string_view>

namespace fuseline {

inline std::string ascii_lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return result;
}

}  // namespace fuseline
