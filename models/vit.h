// ViT: a pre-norm encoder over an image's patches.
#pragma once

#include <string>

#include "models/encoder.h"
#include "models/image_processor.h"
#include "models/weights.h"

namespace fuseline {

struct VitShape {
  EncoderShape encoder;
  ImageSize image = {224, 224};
  int patch = 16;
  bool qkv_bias = true;

  static VitShape from(const Config& config);

  // The first op of the pass: `processor`'s work, then the class token's row and the patches.
  Resize resize(const ImageProcessor& processor) const;
};

// For `Checkpoint`: drops "vit.", and turns the module names of transformers 5 into those that it saves
// under.
std::string vit_tensor_name(std::string stored);

// The last hidden state, after the final norm: [tokens, hidden], or [sequences, hidden] for the class token.
Value vit_encoder(Pass& pass, const VitShape& shape, const ImageProcessor& processor, Weights& weights,
                  Reads reads);

// ViTForImageClassification's logits, [sequences, labels].
Value vit_classifier(Pass& pass, const VitShape& shape, const ImageProcessor& processor, Weights& weights,
                     int labels);

}  // namespace fuseline
