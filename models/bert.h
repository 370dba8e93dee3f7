// The parts of BERT that its descendants keep.
#pragma once

#include <string>

#include "models/family.h"

namespace fuseline {

inline const std::string kBertWords = "embeddings.word_embeddings.weight";

// The tables of words and positions, and the norm after them. `vocabulary` is the default.
Embed bert_embeddings(Draft& draft, const Shape& shape, int vocabulary);

// BERT's encoder over `embeddings`, to which it adds the table of token types.
Encoder bert_encoder_over(Draft& draft, const Shape& shape, Embed embeddings);

// RoBERTa's heads, which MPNet has too.
Value roberta_sequence_head(Draft& draft, const Encoder& encoder);
Value roberta_masked_word_head(Draft& draft, const Encoder& encoder);

}  // namespace fuseline
