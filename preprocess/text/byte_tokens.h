// The tokens <0x00> to <0xFF>, which spell a character that a vocabulary lacks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "base/status.h"
#include "preprocess/text/vocabulary.h"

namespace fuseline::tokenize {

class ByteTokens {
 public:
  ByteTokens(const Vocabulary& vocabulary, bool enabled) {
    for (size_t byte = 0; byte < ids_.size(); ++byte) {
      ids_[byte] = enabled ? vocabulary.find(text("<0x{:02X}>", byte)) : kNoToken;
    }
  }

  int32_t id(char byte) const { return ids_[static_cast<uint8_t>(byte)]; }

  bool can_spell(std::string_view bytes) const {
    return std::ranges::none_of(bytes, [&](char byte) { return id(byte) == kNoToken; });
  }

 private:
  std::array<int32_t, 256> ids_{};
};

}  // namespace fuseline::tokenize
