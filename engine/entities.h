// Tokens to words, and labelled words to entities, as the token-classification pipeline of transformers does
// with its "first" strategy.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/call.h"

namespace fuseline {

struct Word {
  int first_token = 0;
  TextSpan bytes;
  TextSpan code_points;
};

// `encoding` is that of `text`, with details. Where the tokenizer marks the pieces of a word, as WordPiece
// does, its words count. Otherwise only white space and unknown tokens begin one, so punctuation stays
// attached.
std::vector<Word> find_words(std::string_view text, const Encoding& encoding, const Tokenizer& tokenizer);

// `logits` is [tokens, labels]. A word has its first token's best label. It continues the entity before it if
// that is of the same type, unless its label begins with "B-". Words of the type "O" are dropped.
std::vector<Entity> find_entities(std::span<const Word> words, std::span<const float> logits,
                                  std::span<const std::string> labels);

}  // namespace fuseline
