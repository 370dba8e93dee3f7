// The parts that the families' heads share.
#pragma once

#include <string>

#include "models/family.h"

namespace fuseline {

// The module's logit for each label of config.json.
Value classifier(Draft& draft, Value x, const std::string& module = "classifier", bool bias = true);

// A token's logits straight from its last hidden state.
Value plain_token_head(Draft& draft, const Encoder& encoder);

// The first token, through a dense layer and then a classifier.
Value first_token_head(Draft& draft, const Encoder& encoder, const std::string& dense, Activation activation,
                       const std::string& output);

// What turns hidden states into logits over the vocabulary.
struct MaskedWordHead {
  LinearWeights dense;
  Activation activation = Activation::kGelu;
  NormWeights norm;
  LinearWeights decoder;

  Value transform(Pass& pass, Value x) const;  // The steps before the decoder.
  Value logits(Pass& pass, Value x) const;
};

// A head's decoder, whose matrix is usually tied to the word table `words`, and its bias to `shared_bias`.
LinearWeights read_decoder(Draft& draft, const std::string& module, const std::string& words,
                           const std::string& shared_bias, int hidden);

}  // namespace fuseline
