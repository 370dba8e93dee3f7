// UTF-8, and the character classes of Hugging Face's tokenizers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace fuseline::tokenize {

enum CharClass : uint8_t {
  kSpace = 1 << 0,
  kControl = 1 << 1,      // What BERT deletes: control, format and private-use characters, and U+FFFD.
  kPunctuation = 1 << 2,  // ASCII symbols such as $ count too.
  kNonspacingMark = 1 << 3,
  kMark = 1 << 4,
  kWord = 1 << 5,          // A regular expression's \w.
  kDecomposable = 1 << 6,  // NFD may replace or move it.
};

// The `CharClass` bits of a code point.
uint8_t classes_of(char32_t code);

inline bool is(CharClass wanted, char32_t code) { return (classes_of(code) & wanted) != 0; }

// The ideographs that BERT treats as a word each.
bool is_ideograph(char32_t code);

// Where the first malformed sequence starts. Surrogates and overlong forms are malformed.
std::optional<size_t> find_invalid_utf8(std::string_view text);

void append_multibyte(char32_t code, std::string& out);

inline void append_utf8(char32_t code, std::string& out) {
  if (code < 0x80) {
    out.push_back(static_cast<char>(code));
  } else {
    append_multibyte(code, out);
  }
}

inline std::string to_utf8(char32_t code) {
  std::string bytes;
  append_utf8(code, bytes);
  return bytes;
}

size_t count_chars(std::string_view text);

// Where the white space that starts at `position` ends; and where that which ends there starts, or else
// `limit`.
size_t skip_spaces(std::string_view text, size_t position);
size_t skip_spaces_back(std::string_view text, size_t position, size_t limit = 0);

inline bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }
inline bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

// Reads the code point at `position` of valid UTF-8, and moves past it.
inline char32_t next_char(std::string_view text, size_t& position) {
  const auto lead = static_cast<uint8_t>(text[position++]);
  if (lead < 0x80) return lead;
  const int more = 1 + static_cast<int>(lead >= 0xE0) + static_cast<int>(lead >= 0xF0);
  char32_t code = lead & (0x3FU >> more);
  for (int i = 0; i < more; ++i) code = (code << 6) | (static_cast<uint8_t>(text[position++]) & 0x3FU);
  return code;
}

inline char32_t char_at(std::string_view text, size_t position) { return next_char(text, position); }

// Where the code point that ends at `position` starts.
inline size_t previous_char(std::string_view text, size_t position) {
  --position;
  while (is_continuation(text[position])) --position;
  return position;
}

}  // namespace fuseline::tokenize
