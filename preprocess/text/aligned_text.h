// Text on its way through a tokenizer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "preprocess/text/unicode.h"

namespace fuseline::tokenize {

// Bytes [begin, end) of the caller's text.
struct Origin {
  uint32_t begin = 0;
  uint32_t end = 0;
};

inline constexpr int32_t kNoToken = -1;

// Bytes [begin, end) of some text: a token, or, without an id, text that is still to be split.
struct Piece {
  size_t begin = 0;
  size_t end = 0;
  int32_t id = kNoToken;
};

// Valid UTF-8 that, if `tracked`, remembers which of the caller's characters each byte came from.
struct AlignedText {
  std::string bytes;
  std::vector<Origin> origins;  // One a byte, or empty if not `tracked`.
  bool tracked = false;

  void reset(bool track) {
    bytes.clear();
    origins.clear();
    tracked = track;
  }

  // Starts from bytes [begin, end) of the caller's text.
  void assign(std::string_view source, size_t begin, size_t end, bool track) {
    reset(track);
    bytes = source.substr(begin, end - begin);
    if (!tracked) return;
    origins.resize(bytes.size());
    for (size_t position = begin, filled = begin; position < end;) {
      const auto start = static_cast<uint32_t>(position);
      next_char(source, position);
      for (; filled < position; ++filled) origins[filled - begin] = {start, static_cast<uint32_t>(position)};
    }
  }

  void append(char32_t code, Origin origin) {
    append_utf8(code, bytes);
    if (tracked) origins.resize(bytes.size(), origin);
  }

  void append(std::string_view text, Origin origin) {
    bytes += text;
    if (tracked) origins.resize(bytes.size(), origin);
  }

  void append(const AlignedText& other, size_t begin, size_t end) {
    bytes.append(other.bytes, begin, end - begin);
    if (tracked) origins.insert(origins.end(), other.origins.data() + begin, other.origins.data() + end);
  }

  Origin origin(size_t position) const { return tracked ? origins[position] : Origin{}; }
  // Of bytes [begin, end), which are not none.
  Origin origin(size_t begin, size_t end) const { return {origin(begin).begin, origin(end - 1).end}; }

  std::string_view view(const Piece& piece) const {
    return {bytes.data() + piece.begin, piece.end - piece.begin};
  }

  // Calls `visit(code, origin)` for each character.
  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (size_t position = 0; position < bytes.size();) {
      const Origin from = origin(position);
      visit(next_char(bytes, position), from);
    }
  }
};

}  // namespace fuseline::tokenize
