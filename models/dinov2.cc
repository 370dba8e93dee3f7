// DINOv2: ViT with a learnt scale on each branch, and positions that are interpolated to the image's size.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "models/labels.h"
#include "models/patches.h"

namespace fuseline {
namespace {

struct Tap {
  int index = 0;
  float weight = 0;
};

// What makes output `at` of `to` from `from` inputs in torch's bicubic interpolation: Keys' kernel with
// a = -0.75, no antialiasing, and the edges repeated.
std::array<Tap, 4> cubic_taps(int at, int from, int to) {
  constexpr double kA = -0.75;
  const double centre = (at + 0.5) * from / to - 0.5;
  std::array<Tap, 4> taps;
  int index = static_cast<int>(std::floor(centre)) - 1;
  for (Tap& tap : taps) {
    const double d = std::abs(index - centre);
    const double weight = d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1 : kA * (((d - 5) * d + 8) * d - 4);
    tap = {std::clamp(index++, 0, from - 1), static_cast<float>(weight)};
  }
  return taps;
}

// The class token's position, and then those of the stored square of patches, stretched over the image.
Tensor dinov2_positions(Draft& draft, const Resize& resize, int64_t hidden) {
  const ImageSize trained = trained_size(draft.config);
  if (trained.width != trained.height) draft.config["image_size"].unsupported("only a square");
  const int side = trained.width / resize.patch;
  const std::vector<float> stored =
      draft.weights.tensor("embeddings.position_embeddings", {1, 1 + side * side, hidden}).floats();

  const int columns = resize.width / resize.patch;
  const int rows = resize.height / resize.patch;
  std::vector<float> table(resize.rows_an_image() * hidden);
  std::copy_n(stored.begin(), hidden, table.begin());
  for (int patch = 0; patch < rows * columns; ++patch) {
    for (const Tap& y : cubic_taps(patch / columns, side, rows)) {
      for (const Tap& x : cubic_taps(patch % columns, side, columns)) {
        const int source = 1 + y.index * side + x.index;
        for (int64_t c = 0; c < hidden; ++c) {
          table[(1 + patch) * hidden + c] += y.weight * x.weight * stored[source * hidden + c];
        }
      }
    }
  }
  return Tensor::from(std::move(table), resize.rows_an_image(), hidden);
}

std::vector<Layer> dinov2_layers(Draft& draft, Shape shape) {
  Weights& weights = draft.weights;
  const bool swiglu = draft.config["use_swiglu_ffn"].flag_or(false);
  const double width = shape.hidden * draft.config["mlp_ratio"].number_or(4);
  if (width < 1 || width > 1 << 24) draft.config["mlp_ratio"].invalid("a small number above 0");
  shape.intermediate = static_cast<int>(width);
  if (swiglu) {
    shape.intermediate = (shape.intermediate * 2 / 3 + 7) / 8 * 8;
    shape.activation = Activation::kSilu;
  }
  const LayerNames names = {.layers = "encoder.layer.",
                            .attention_norm = "norm1",
                            .query = "attention.attention.query",
                            .key = "attention.attention.key",
                            .value = "attention.attention.value",
                            .out = "attention.output.dense",
                            .feed_forward_norm = "norm2",
                            .up = swiglu ? "" : "mlp.fc1",
                            .down = swiglu ? "mlp.weights_out" : "mlp.fc2"};
  std::vector<Layer> layers = read_layers(weights, shape, names);
  for (size_t i = 0; i < layers.size(); ++i) {
    Layer& layer = layers[i];
    layer.out = scaled(layer.out, weights.tensor(names.module(i, "layer_scale1.lambda1"), {shape.hidden}));
    layer.down = scaled(layer.down, weights.tensor(names.module(i, "layer_scale2.lambda1"), {shape.hidden}));
    if (!swiglu) continue;
    const LinearWeights wide =
        weights.linear(names.module(i, "mlp.weights_in"), 2 * shape.intermediate, shape.hidden);
    layer.gate = part_of(wide, 0, 2);
    layer.up = part_of(wide, 1, 2);
  }
  return layers;
}

Resize dinov2_resize(const Draft& draft) {
  return patch_resize(draft.config, draft.processor, {.processor = "Bit", .patch = 14, .any_size = true});
}

Encoder dinov2_encoder(Draft& draft) {
  Weights& weights = draft.weights;
  const Shape shape =
      Shape::from(draft.config, {.epsilon = 1e-6F, .qkv_bias = draft.config["qkv_bias"].flag_or(true)});
  const Resize resize = dinov2_resize(draft);
  const Value x = embed_patches(draft.pass, resize,
                                {.convolution = read_convolution(
                                     weights, "embeddings.patch_embeddings.projection", shape.hidden, resize),
                                 .class_token = weights.tensor("embeddings.cls_token", {1, 1, shape.hidden}),
                                 .positions = dinov2_positions(draft, resize, shape.hidden)});
  const std::vector<Layer> layers = dinov2_layers(draft, shape);
  return pre_norm_encoder(draft.pass, x, layers, shape.norm(weights, "layernorm"));
}

// The classifier reads the class token beside the mean of the patches. That mean is
// (mean of all rows * (patches + 1) - class token) / patches, so the matrix is changed to read the mean of
// all rows.
Value dinov2_head(Draft& draft, const Encoder& encoder) {
  const Value pooled = draft.pass.pool(
      {.in = encoder(Reads::kEveryToken), .pooling = Pooling::kFirst, .also = {Pooling::kMean}});
  const auto labels = static_cast<int>(read_labels(draft.config).size());
  LinearWeights module = draft.weights.linear("classifier", labels, pooled.columns);

  const auto patches = static_cast<float>(dinov2_resize(draft).rows_an_image() - 1);
  const size_t hidden = pooled.columns / 2;
  std::vector<float> matrix = module.matrix.floats();
  for (size_t row = 0; row < matrix.size(); row += 2 * hidden) {
    for (size_t i = row; i < row + hidden; ++i) {
      const float share = matrix[i + hidden] / patches;
      matrix[i] -= share;
      matrix[i + hidden] += share;
    }
  }
  module.matrix = Tensor::from(std::move(matrix), labels, pooled.columns);
  return draft.pass.linear({.name = "linear_classifier", .in = pooled, .weights = {module}});
}

}  // namespace

Family dinov2_family() {
  return {.model_types = {"dinov2"},
          .class_stems = {"Dinov2"},
          .tensor_prefix = "dinov2.",
          .layer_prefixes = {"encoder."},
          .image_encoder = dinov2_encoder,
          .pooling = Pooling::kFirst,
          .sequence_head = dinov2_head};
}

}  // namespace fuseline
