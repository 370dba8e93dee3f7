// BERT: a post-norm encoder over token ids.
#pragma once

#include <string>

#include "models/encoder.h"
#include "models/weights.h"

namespace fuseline {

struct BertShape {
  EncoderShape encoder;
  int vocabulary = 30522;
  int positions = 512;
  int token_types = 2;

  static BertShape from(const Config& config);
};

// For `Checkpoint`: a model with a head stores its encoder under "bert.".
std::string bert_tensor_name(std::string stored);

// The last hidden state: [tokens, hidden], or [sequences, hidden] for the first token.
Value bert_encoder(Pass& pass, const BertShape& shape, Weights& weights, Reads reads);

// BertForSequenceClassification's logits, [sequences, labels].
Value bert_classifier(Pass& pass, const BertShape& shape, Weights& weights, int labels);

}  // namespace fuseline
