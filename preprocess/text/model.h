// The stage that turns one word into tokens.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "preprocess/text/aligned_text.h"
#include "preprocess/text/vocabulary.h"

namespace fuseline::tokenize {

class Model {
 public:
  virtual ~Model() = default;

  // Appends the tokens of a word that is not empty. Their positions count from the start of the word.
  virtual void tokenize(std::string_view word, std::vector<Piece>& tokens) const = 0;

  virtual const Vocabulary& vocabulary() const = 0;
};

using ModelPtr = std::unique_ptr<const Model>;

struct WordPieceOptions {
  std::string unknown_token;
  std::string continuation_prefix;
  size_t max_word_chars = 0;  // A longer word is unknown.
};

// Takes the longest known prefix again and again. Throws kDataLoss if the unknown token is itself unknown.
ModelPtr word_piece_model(Vocabulary vocabulary, const WordPieceOptions& options);

}  // namespace fuseline::tokenize
