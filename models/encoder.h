// What the transformer encoders have in common.
#pragma once

#include <cstdint>

#include "kernels/include/pass.h"
#include "models/config.h"

namespace fuseline {

// The defaults are those of transformers, which leaves a value out of config.json at times.
struct EncoderShape {
  int layers = 12;
  int hidden = 768;
  int heads = 12;
  int intermediate = 3072;
  Activation activation = Activation::kGelu;
  float epsilon = 1e-12F;

  static EncoderShape from(const Config& config);
};

// Which rows of the last layer a model reads. For the first token alone, that layer needs the keys and values
// of every token, and the rest of its work for one row a sequence.
enum class Reads : uint8_t { kEveryToken, kFirstToken };

struct AttentionWeights {
  LinearWeights query;
  LinearWeights key;
  LinearWeights value;
  int heads = 0;
};

// Every token of `x` attends to its sequence. Q, K and V come from one product.
Value self_attention(Pass& pass, const AttentionWeights& weights, Value x);

// `queries`, one row a sequence, attend to the tokens of `x`.
Value attention_from(Pass& pass, const AttentionWeights& weights, Value queries, Value x);

}  // namespace fuseline
