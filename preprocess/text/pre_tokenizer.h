// The stage that splits normalised text into the words that the model sees.
#pragma once

#include <memory>
#include <vector>

#include "preprocess/text/aligned_text.h"

namespace fuseline::tokenize {

class PreTokenizer {
 public:
  virtual ~PreTokenizer() = default;

  // Replaces each piece that has no id by its words. It may rewrite `text`, if it moves the pieces to match.
  // `spare` is working space.
  virtual void split(AlignedText& text, std::vector<Piece>& pieces, std::vector<Piece>& spare) const = 0;

  // Whether a text may always be cut before this character, and each side be split alone.
  virtual bool splits_before(char32_t code) const = 0;
};

using PreTokenizerPtr = std::unique_ptr<const PreTokenizer>;

// Splits at white space, and makes each punctuation mark a word.
PreTokenizerPtr bert_pre_tokenizer();
// Splits at white space, and between word characters and others.
PreTokenizerPtr whitespace_pre_tokenizer();
// Splits at white space alone.
PreTokenizerPtr whitespace_split_pre_tokenizer();
// With no steps, it splits nothing.
PreTokenizerPtr pre_tokenizer_sequence(std::vector<PreTokenizerPtr> steps);

}  // namespace fuseline::tokenize
