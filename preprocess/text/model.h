// The stage that turns one word into tokens.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "preprocess/text/chunk.h"
#include "preprocess/text/normalizer.h"
#include "preprocess/text/vocabulary.h"

namespace fuseline::tokenize {

// What a model hands on from one part of a word that was cut to the next: the score of the tokens so far.
// Empty at the start of a word.
using Carry = std::optional<double>;

class Model {
 public:
  virtual ~Model() = default;

  // Appends the tokens of a word that is not empty. Their positions count from the start of the word.
  virtual void tokenize(std::string_view word, Carry& carry, std::vector<Piece>& tokens) const = 0;

  // Whether any word may be cut between these characters. Reading `backwards`, nothing is carried.
  virtual bool can_cut(Seam seam, bool backwards) const = 0;

  virtual const Vocabulary& vocabulary() const = 0;

  // Whether tokens after the first of a word are spelt with a prefix.
  virtual bool marks_subwords() const { return false; }
  virtual bool is_bpe() const { return false; }
};

using ModelPtr = std::shared_ptr<const Model>;

struct WordPieceOptions {
  std::string unknown_token;
  std::string continuation_prefix = "##";
  size_t max_word_chars = 100;  // A longer word is unknown.
};

// Takes the longest known prefix again and again. Throws kDataLoss if the unknown token is itself unknown.
ModelPtr word_piece_model(Vocabulary vocabulary, const WordPieceOptions& options);

struct Merge {
  std::string_view left;
  std::string_view right;
};

struct BpeOptions {
  std::optional<std::string> unknown_token;  // Without one, an unknown character is left out.
  std::string continuation_prefix;
  std::string end_suffix;      // On the last token of a word.
  bool fuse_unknown = false;   // A run of unknown characters is one token.
  bool byte_fallback = false;  // An unknown character is its bytes, spelt like <0x0A>.
  bool ignore_merges = false;  // A word in the vocabulary is one token, whatever the merges would make of it.
};

// Joins neighbours in the order of `merges`. Throws kDataLoss if one has a part or a result that is unknown.
ModelPtr bpe_model(Vocabulary vocabulary, const std::vector<Merge>& merges, const BpeOptions& options);

struct ScoredPiece {
  std::string spelling;
  std::optional<double> score;  // A log probability. A piece with none is never found in a text.
};

struct UnigramOptions {
  std::optional<int32_t> unknown_id;  // Without one, an unknown character is refused.
  bool byte_fallback = false;
  // SentencePiece adds scores in fp32, and Hugging Face in fp64. Rounding settles ties such as "0"+"00".
  Dialect dialect = Dialect::kTokenizers;
  std::string lead_in;  // Each word is scored as if it followed this.
};

// Takes the likeliest way to spell a word. A piece's id is its place in the list.
ModelPtr unigram_model(std::vector<ScoredPiece> pieces, const UnigramOptions& options);

}  // namespace fuseline::tokenize
