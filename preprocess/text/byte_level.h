// GPT-2's alphabet, in which every byte is a visible character.
#pragma once

#include <array>
#include <cstddef>

namespace fuseline::tokenize {

// A visible character of Latin-1 stands for its own byte. The other bytes take U+0100 and up, in order.
inline constexpr std::array<char32_t, 256> kByteChars = [] {
  std::array<char32_t, 256> chars{};
  char32_t next = 0x100;
  for (char32_t byte = 0; byte < chars.size(); ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    chars[byte] = is_visible ? byte : next++;
  }
  return chars;
}();

}  // namespace fuseline::tokenize
