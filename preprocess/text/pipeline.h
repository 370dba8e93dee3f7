// One text through every stage: added tokens, normalizer, added tokens again, pre-tokenizer and model.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "preprocess/text/added_tokens.h"
#include "preprocess/text/model.h"
#include "preprocess/text/normalizer.h"
#include "preprocess/text/pre_tokenizer.h"

namespace fuseline::tokenize {

struct Stages {
  std::vector<AddedToken> added_tokens;  // With their ids.
  NormalizerPtr normalizer;
  PreTokenizerPtr pre_tokenizer;
  ModelPtr model;
};

struct Token {
  int32_t id = 0;
  Origin origin;
  int32_t word = 0;  // Counts in the order of reading.
};

struct ReadOptions {
  size_t most = SIZE_MAX;  // How many tokens to keep.
  bool backwards = false;  // Start from the end, and return the tokens in reverse order.
  bool count_all = false;  // Read on after that, only counting.
  bool origins = false;
};

struct Reading {
  std::vector<Token> tokens;
  size_t count = 0;  // Of the whole text if `count_all`, or if it is not over `most`.
};

class Pipeline {
 public:
  explicit Pipeline(Stages stages);

  // `text` must be valid UTF-8. It is taken a chunk at a time, so that a long one costs little more than
  // the part that is wanted.
  Reading read(std::string_view text, const ReadOptions& options) const;

  // The id of a whole token, or kNoToken.
  int32_t find(std::string_view spelling) const;
  std::string_view spelling(int32_t id) const;
  // One more than the largest id.
  int32_t id_limit() const;

 private:
  class Reader;

  std::string normalize(std::string_view text) const;
  bool is_safe_cut(std::string_view character) const;
  bool can_cut_at(std::string_view text, size_t position) const;

  Stages stages_;
  std::map<int32_t, std::string> added_spellings_;
  AddedTokenMatcher raw_matcher_;
  AddedTokenMatcher normalized_matcher_;
  // The characters before which a chunk may end with no effect on the tokens.
  std::array<bool, 128> cut_before_ascii_{};
  bool cut_before_ideographs_ = false;
};

}  // namespace fuseline::tokenize
