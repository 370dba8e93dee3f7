// `Tokenizer::decode` for ids that come a few at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "preprocess/tokenizer.h"

namespace fuseline {

// Each piece is valid UTF-8, and the pieces join to what decoding all the ids at once gives, without special
// tokens. Text that a later token could still change is held back until then.
class TextStream {
 public:
  // `tokenizer` must outlive it.
  explicit TextStream(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  // The next piece, which may be empty. With `last` nothing is held back, and no more may be added.
  std::string add(std::span<const int32_t> ids, bool last);

 private:
  const Tokenizer* tokenizer_;
  // The ids that are held back, behind some whose text has been given: decoders treat a first token apart.
  std::vector<int32_t> window_;
  size_t given_ = 0;  // Bytes of the window's text.
};

}  // namespace fuseline
