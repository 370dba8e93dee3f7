#include "preprocess/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

namespace fuseline::tokenize {
namespace {

struct Range {
  char32_t first;
  char32_t last;
};

#include "preprocess/text/unicode_tables.inc"

struct Table {
  CharClass bit;
  std::span<const Range> ranges;
};

constexpr Table kTables[] = {
    {kSpace, kSpaceRanges},
    {kControl, kControlRanges},
    {kPunctuation, kPunctuationRanges},
    {kNonspacingMark, kNonspacingMarkRanges},
    {kMark, kMarkRanges},
    {kWord, kWordRanges},
    {kDecomposable, kDecomposableRanges},
};

// The gap at U+2B820 is Hugging Face's: the original BERT has none.
constexpr Range kIdeographRanges[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                      {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                      {0x2F800, 0x2FA1F}};

bool in_ranges(std::span<const Range> ranges, char32_t code) {
  const auto range = std::ranges::lower_bound(ranges, code, {}, &Range::last);
  return range != ranges.end() && range->first <= code;
}

// The first two planes hold every living script and the emoji, so they are looked up without a search.
constexpr char32_t kDirectCodes = 0x20000;

struct DirectTable {
  DirectTable() {
    for (const Table& table : kTables) {
      for (const Range& range : table.ranges) {
        const char32_t last = std::min<char32_t>(range.last, kDirectCodes - 1);
        for (char32_t code = range.first; code <= last; ++code) classes[code] |= table.bit;
      }
    }
  }

  std::array<uint8_t, kDirectCodes> classes{};
};

}  // namespace

uint8_t classes_of(char32_t code) {
  static const DirectTable direct;
  if (code < kDirectCodes) return direct.classes[code];
  uint8_t classes = 0;
  for (const Table& table : kTables) {
    if (in_ranges(table.ranges, code)) classes |= table.bit;
  }
  return classes;
}

bool is_ideograph(char32_t code) { return in_ranges(kIdeographRanges, code); }

std::optional<size_t> find_invalid_utf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  size_t position = 0;
  while (position < text.size()) {
    const size_t left = text.size() - position;
    if (uint64_t eight = 0; left >= sizeof eight) {
      std::memcpy(&eight, bytes + position, sizeof eight);
      if ((eight & 0x8080808080808080U) == 0) {
        position += sizeof eight;
        continue;
      }
    }
    utf8proc_int32_t code = 0;
    const auto length = utf8proc_iterate(bytes + position, static_cast<utf8proc_ssize_t>(left), &code);
    if (length < 0) return position;
    position += static_cast<size_t>(length);
  }
  return std::nullopt;
}

void append_multibyte(char32_t code, std::string& out) {
  utf8proc_uint8_t bytes[4];
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes);
  for (int i = 0; i < length; ++i) out.push_back(static_cast<char>(bytes[i]));
}

size_t count_chars(std::string_view text) {
  return text.size() - static_cast<size_t>(std::ranges::count_if(text, is_continuation));
}

size_t skip_spaces_back(std::string_view text, size_t position, size_t limit) {
  while (position > limit && is(kSpace, char_at(text, previous_char(text, position)))) {
    position = previous_char(text, position);
  }
  return std::max(position, limit);
}

size_t skip_spaces(std::string_view text, size_t position) {
  while (position < text.size() && is(kSpace, char_at(text, position))) next_char(text, position);
  return position;
}

}  // namespace fuseline::tokenize
