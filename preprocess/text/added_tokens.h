// Tokens such as [MASK], which are found in the text before the model sees it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "preprocess/text/seam_set.h"

namespace fuseline::tokenize {

struct AddedToken {
  std::string content;
  int32_t id = kNoToken;
  bool single_word = false;  // Not where a word character touches it.
  bool strip_left = false;   // Takes the white space on that side with it.
  bool strip_right = false;
  bool normalized = false;  // Sought, itself normalised, in the normalised text.
  bool special = false;
  bool ignored = false;  // Found, but left as text: `split_special_tokens`.
};

// Finds the leftmost, then longest, of a set of tokens.
class AddedTokenMatcher {
 public:
  AddedTokenMatcher() = default;
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);

  // Replaces `pieces` by the tokens in `text` and the stretches between them. None is empty.
  void split(std::string_view text, std::vector<Piece>& pieces) const;

  // Whether cutting a text here could change what is found, or hide from the right side that a token ends
  // there.
  bool may_touch(Seam seam) const;

 private:
  const AddedToken* longest_at(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // Sorted by content, so that those with one prefix are neighbours.
  std::array<bool, 256> first_bytes_{};
  SeamSet seams_;
  bool any_strips_ = false;
};

}  // namespace fuseline::tokenize
