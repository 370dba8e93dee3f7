// Everything that a loaded tokenizer holds.
#pragma once

#include <cstddef>
#include <optional>

#include "preprocess/text/decoder.h"
#include "preprocess/text/pipeline.h"
#include "preprocess/text/post_processor.h"
#include "preprocess/tokenizer.h"

namespace fuseline {

struct Tokenizer::Parts {
  tokenize::Pipeline pipeline;
  tokenize::PostProcessor post_processor;
  tokenize::Decoders decoders;
  tokenize::Decoders clean_up;  // For a whole decoded text, but not for tokens that are only joined.
  SpecialIds special_ids;
  bool uses_type_ids = false;
  std::optional<size_t> model_max_length;
  TruncationSide truncation_side = TruncationSide::kRight;
};

}  // namespace fuseline
