// Rewritten text, in the terms by which Hugging Face's tokenizers work out where each character came from.
#pragma once

#include <span>
#include <vector>

#include "preprocess/text/aligned_text.h"

namespace fuseline::tokenize {

// One character of the result.
struct Edit {
  char32_t code = 0;
  // How many characters of the source it uses up. It has the origin of the first, or with none, that of the
  // last one used before.
  int uses = 1;
};

// Appends the characters of `edits`, which were made from `in`, to `out`.
inline void apply_edits(const AlignedText& in, std::span<const Edit> edits, AlignedText& out) {
  size_t position = 0;
  for (const Edit& edit : edits) {
    out.append(edit.code, in.origin(edit.uses == 0 && position > 0 ? position - 1 : position));
    for (int i = 0; i < edit.uses; ++i) next_char(in.bytes, position);
  }
}

// Unicode's NFD and NFC of valid UTF-8.
std::vector<Edit> decompose(std::string_view text);
std::vector<Edit> compose(std::string_view text);

// Whether NFC could join the character to those before it, or move it among them.
inline bool combines_backwards(char32_t code) {
  const bool is_later_jamo = code >= 0x1160 && code <= 0x11FF;
  return code >= 0x300 && (is_later_jamo || is(kMark, code));
}

}  // namespace fuseline::tokenize
