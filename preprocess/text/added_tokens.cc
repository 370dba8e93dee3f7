#include "preprocess/text/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

namespace fuseline::tokenize {
namespace {

// In a seam, stands for every character.
constexpr char32_t kAnyChar = 0x110000;

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is(kWord, char_at(text, previous_char(text, begin)))) ||
         (end < text.size() && is(kWord, char_at(text, end)));
}

}  // namespace

AddedTokenMatcher::AddedTokenMatcher(std::vector<AddedToken> tokens)
    : tokens_(std::move(tokens)), seams_(tokens_.size()) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::ranges::stable_sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) {
    const std::string_view content = token.content;
    first_bytes_[static_cast<uint8_t>(content[0])] = true;
    seams_.add_inside(content);
    seams_.add({char_at(content, previous_char(content, content.size())), kAnyChar});
    if (token.single_word) seams_.add({kAnyChar, char_at(content, 0)});
    any_strips_ |= token.strip_left || token.strip_right;
  }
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
  const auto may_start = [&](char byte) { return first_bytes_[static_cast<uint8_t>(byte)]; };
  for (size_t position = 0; !tokens_.empty();) {
    position =
        static_cast<size_t>(std::find_if(text.begin() + position, text.end(), may_start) - text.begin());
    if (position == text.size()) break;
    const AddedToken* token = longest_at(text.substr(position));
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

bool AddedTokenMatcher::may_touch(Seam seam) const {
  return seams_.may_hold(seam) || seams_.may_hold({seam.before, kAnyChar}) ||
         seams_.may_hold({kAnyChar, seam.after}) || (any_strips_ && is(kSpace, seam.before));
}

}  // namespace fuseline::tokenize
