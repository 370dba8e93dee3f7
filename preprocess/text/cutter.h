// Finds where a long text can be cut with no effect on its tokens.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "preprocess/text/stages.h"

namespace fuseline::tokenize {

// About 200 tokens of English: little to waste past a limit, and the working space stays in the L1 cache.
inline constexpr size_t kChunkBytes = 1024;

struct Cut {
  size_t position = 0;
  Seam seam;  // Normalised.
};

class Cutter {
 public:
  // `matcher` has the added tokens that are sought in normalised text.
  Cutter(const Stages& stages, const AddedTokenMatcher& matcher, bool backwards)
      : stages_(stages), matcher_(matcher), backwards_(backwards) {}

  // A cut about a chunk or more from the start of `text`, or `backwards` from its end, if one is found.
  std::optional<Cut> find(std::string_view text);

 private:
  std::optional<Seam> normalized_seam(std::string_view text, size_t position);
  bool keeps_tokens(Seam seam) const;

  const Stages& stages_;
  const AddedTokenMatcher& matcher_;
  bool backwards_;
  // A little of the text on each side of a place that is being tried.
  Chunk left_;
  Chunk right_;
};

}  // namespace fuseline::tokenize
