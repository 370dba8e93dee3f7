// What Replace and Split look for: a string, or a regular expression.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "preprocess/text/aligned_text.h"

struct re_pattern_buffer;  // NOLINT(readability-identifier-naming): Oniguruma's.

namespace fuseline::tokenize {

// Copies share the compiled expression, and any number of threads may search. Texts are valid UTF-8.
class Pattern {
 public:
  static Pattern literal(std::string_view text);
  // In the dialect of Oniguruma, which Hugging Face's tokenizers run too. Throws kDataLoss if it is
  // malformed.
  static Pattern regex(std::string_view source);

  // Calls `visit(begin, end)` for each match, from the left. Throws kInvalidArgument if one needs millions of
  // steps back.
  template <typename Visit>
  void for_each_match(std::string_view text, const Visit& visit) const {
    std::optional<size_t> last_end;
    for (size_t from = 0; const std::optional<Piece> match = find(text, from);) {
      from = match->end;
      if (match->end != last_end) {
        visit(match->begin, match->end);
        last_end = match->end;
      } else if (from < text.size()) {
        next_char(text, from);  // Past an empty match that touches the one before.
      } else {
        return;
      }
    }
  }

  // Whether a match is found in the character alone.
  bool matches(char32_t code) const;

  bool is_literal() const { return regex_ == nullptr; }
  const std::string& source() const { return source_; }

 private:
  std::optional<Piece> find(std::string_view text, size_t from) const;

  std::string source_;
  std::shared_ptr<re_pattern_buffer> regex_;
};

}  // namespace fuseline::tokenize
