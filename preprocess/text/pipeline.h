// One text through every stage.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "preprocess/text/stages.h"

namespace fuseline::tokenize {

struct Token {
  int32_t id = 0;
  Origin origin;
  int32_t word = 0;    // Counts in the order of reading.
  bool added = false;  // Found in the text before the model saw it.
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
  // the part that is wanted. Throws kInvalidArgument if it comes to a huge run that cannot be cut.
  Reading read(std::string_view text, const ReadOptions& options) const;

  // The id of a whole token, or kNoToken.
  int32_t find(std::string_view spelling) const;
  // Empty if no token has the id.
  std::string_view spelling(int32_t id) const;
  // The same, but normalised if that is how the token is sought.
  std::string_view sought_spelling(int32_t id) const;
  bool is_special(int32_t id) const;
  // One more than the largest id.
  int32_t id_limit() const;

  const Model& model() const { return *stages_.model; }

 private:
  class Reader;

  struct Added {
    std::string spelling;
    std::string sought;
    bool special = false;
  };

  void normalize(Chunk& chunk) const;

  Stages stages_;
  std::map<int32_t, Added> added_;
  AddedTokenMatcher raw_matcher_;
  AddedTokenMatcher normalized_matcher_;
};

}  // namespace fuseline::tokenize
