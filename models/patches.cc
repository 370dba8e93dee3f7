#include "models/patches.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace fuseline {

ImageSize trained_size(const Config& config) { return ImageSize::from(config["image_size"], {224, 224}); }

Resize patch_resize(const Config& config, const Config& processor, const PatchSettings& settings) {
  if (config["num_channels"].size_or(3) != 3) config["num_channels"].unsupported("only 3, for RGB");
  const ImageSize trained = trained_size(config);
  const ImageSize patch = ImageSize::from(config["patch_size"], {settings.patch, settings.patch});
  if (patch.width != patch.height) config["patch_size"].unsupported("only square patches");

  Resize resize =
      processing_of(processor, settings.processor, settings.any_size ? std::nullopt : std::optional(trained));
  if (patch.width > std::min({trained.width, trained.height, resize.width, resize.height})) {
    config["patch_size"].invalid("no more than the size of an image");
  }
  resize.patch = patch.width;
  resize.leading_rows = settings.class_token ? 1 : 0;
  return resize;
}

LinearWeights read_convolution(Weights& weights, const std::string& module, int hidden, const Resize& resize,
                               bool bias) {
  return {.matrix = weights.tensor(module + ".weight", {hidden, 3, resize.patch, resize.patch}),
          .bias = bias ? weights.tensor(module + ".bias", {hidden}) : Tensor{}};
}

// The convolution is a product. The class token's input row is all zeros, so one table adds everything else:
// each row's position, and the class token or the convolution's bias.
Value embed_patches(Pass& pass, const Resize& resize, const PatchWeights& weights) {
  const auto& [matrix, stored_bias] = weights.convolution;
  const int64_t hidden = matrix.rows;
  const std::vector<float> class_token =
      weights.class_token ? weights.class_token.floats() : std::vector<float>();
  const std::vector<float> bias = stored_bias ? stored_bias.floats() : std::vector<float>(hidden);
  std::vector<float> table = weights.positions.floats();
  for (size_t i = 0; i < table.size(); ++i)
    table[i] += i < class_token.size() ? class_token[i] : bias[i % hidden];

  return pass.linear({.name = "linear_patches",
                      .in = pass.resize(resize),
                      .weights = {{.matrix = matrix}},
                      .positions = Tensor::from(std::move(table), resize.rows_an_image(), hidden),
                      .norm = weights.norm});
}

}  // namespace fuseline
