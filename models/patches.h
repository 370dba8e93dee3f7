// Images to tokens, for every family that cuts them into patches.
#pragma once

#include <string>
#include <string_view>

#include "models/family.h"
#include "models/image_processor.h"

namespace fuseline {

struct PatchSettings {
  std::string_view processor;  // See `processing_of`.
  int patch = 16;              // The default.
  bool class_token = true;
  bool any_size = false;  // Otherwise the processor must give the `image_size` of the config.
};

// The first op of an image pass. `config` is the vision model's.
Resize patch_resize(const Config& config, const Config& processor, const PatchSettings& settings);

// The size that the model's table of positions was made for.
ImageSize trained_size(const Config& config);

struct PatchWeights {
  LinearWeights convolution;  // [hidden, 3 * patch * patch]
  Tensor class_token;         // `hidden` numbers; optional.
  Tensor positions;           // `hidden` numbers for each row of an image, in any shape.
  NormWeights norm;           // Optional.
};

LinearWeights read_convolution(Weights& weights, const std::string& module, int hidden, const Resize& resize,
                               bool bias = true);

// [tokens, hidden]
Value embed_patches(Pass& pass, const Resize& resize, const PatchWeights& weights);

}  // namespace fuseline
