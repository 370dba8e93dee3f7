#include "preprocess/text/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

namespace fuseline::tokenize {
namespace {

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is(kWord, char_at(text, previous_char(text, begin)))) ||
         (end < text.size() && is(kWord, char_at(text, end)));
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

}  // namespace

AddedTokenMatcher::AddedTokenMatcher(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::ranges::stable_sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) first_bytes_[static_cast<uint8_t>(token.content[0])] = true;
}

const AddedToken* AddedTokenMatcher::longest_at(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;
  for (size_t depth = 0; depth < text.size() && !candidates.empty(); ++depth) {
    const auto byte_at_depth = [depth](const AddedToken& token) {
      return depth < token.content.size() ? int{static_cast<uint8_t>(token.content[depth])} : -1;
    };
    candidates =
        std::ranges::equal_range(candidates, int{static_cast<uint8_t>(text[depth])}, {}, byte_at_depth);
    if (!candidates.empty() && candidates.front().content.size() == depth + 1) longest = &candidates.front();
  }
  return longest;
}

void AddedTokenMatcher::split(std::string_view text, std::vector<Piece>& pieces) const {
  pieces.clear();
  size_t done = 0;
  for (size_t position = 0; !tokens_.empty() && position < text.size();) {
    const bool may_start = first_bytes_[static_cast<uint8_t>(text[position])];
    const AddedToken* token = may_start ? longest_at(text.substr(position)) : nullptr;
    if (token == nullptr) {
      ++position;
      continue;
    }
    size_t begin = position;
    position += token->content.size();
    size_t end = position;
    if (token->ignored || (token->single_word && touches_word(text, begin, end))) continue;
    if (token->strip_left) begin = skip_spaces_back(text, begin, done);
    if (token->strip_right) end = skip_spaces(text, std::max(end, done));
    if (done < begin) pieces.push_back({done, begin});
    if (begin < end) pieces.push_back({begin, end, token->id});
    done = end;
  }
  if (done < text.size()) pieces.push_back({done, text.size()});
}

bool AddedTokenMatcher::may_span(char32_t code) const {
  std::string bytes;
  append_utf8(code, bytes);
  return std::ranges::any_of(tokens_, [&](const AddedToken& token) {
    return token.single_word || token.strip_left || token.strip_right ||
           token.content.find(bytes, 1) != std::string::npos;
  });
}

}  // namespace fuseline::tokenize
