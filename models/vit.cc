#include "models/vit.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"

namespace fuseline {
namespace {

struct VitLayer {
  NormWeights attention_norm;
  AttentionWeights attention;
  LinearWeights out;
  NormWeights feed_forward_norm;
  LinearWeights up;
  LinearWeights down;
  Activation activation;
};

VitLayer read_layer(const VitShape& shape, Weights& weights, int index) {
  const std::string layer = text("encoder.layer.{}.", index);
  const EncoderShape& encoder = shape.encoder;
  const int hidden = encoder.hidden;
  const auto projection = [&](const char* name) {
    return weights.linear(layer + "attention.attention." + name, hidden, hidden, shape.qkv_bias);
  };
  return {.attention_norm = weights.norm(layer + "layernorm_before", hidden, encoder.epsilon),
          .attention = {projection("query"), projection("key"), projection("value"), encoder.heads},
          .out = weights.linear(layer + "attention.output.dense", hidden, hidden),
          .feed_forward_norm = weights.norm(layer + "layernorm_after", hidden, encoder.epsilon),
          .up = weights.linear(layer + "intermediate.dense", encoder.intermediate, hidden),
          .down = weights.linear(layer + "output.dense", hidden, encoder.intermediate),
          .activation = encoder.activation};
}

// `x` is [tokens, hidden]. The result has the rows that `reads` names.
Value vit_layer(Pass& pass, const VitLayer& w, Value x, Reads reads) {
  const Value normed = pass.norm({.in = x, .weights = w.attention_norm});
  Value context;
  if (reads == Reads::kEveryToken) {
    context = self_attention(pass, w.attention, normed);
  } else {
    x = pass.pool({.in = x, .pooling = Pooling::kFirst});
    context = attention_from(pass, w.attention, pass.norm({.in = x, .weights = w.attention_norm}), normed);
  }
  x = pass.linear({.name = "linear_out", .in = context, .weights = {w.out}, .residual = x});
  return pass.feed_forward({.in = pass.norm({.in = x, .weights = w.feed_forward_norm}),
                            .up = w.up,
                            .down = w.down,
                            .activation = w.activation,
                            .residual = x});
}

// The patch convolution as a product. The class token's input row is all zeros, so one table adds everything
// else: each row's position, and the class token or the convolution's bias.
Value embed_patches(Pass& pass, const Resize& resize, int hidden, Weights& weights) {
  const std::string projection = "embeddings.patch_embeddings.projection.";
  const int rows = resize.rows_an_image();
  const std::vector<float> class_token = weights.tensor("embeddings.cls_token", {1, 1, hidden}).floats();
  const std::vector<float> bias = weights.tensor(projection + "bias", {hidden}).floats();
  std::vector<float> table = weights.tensor("embeddings.position_embeddings", {1, rows, hidden}).floats();
  for (size_t i = 0; i < table.size(); ++i)
    table[i] += i < class_token.size() ? class_token[i] : bias[i % hidden];

  return pass.linear({.name = "linear_patches",
                      .in = pass.resize(resize),
                      .weights = {{.matrix = weights.tensor(projection + "weight",
                                                            {hidden, 3, resize.patch, resize.patch})}},
                      .positions = Tensor::from(std::move(table), rows, hidden)});
}

}  // namespace

VitShape VitShape::from(const Config& config) {
  if (config["num_channels"].size_or(3) != 3) config["num_channels"].unsupported("only 3, for RGB");

  VitShape shape{.encoder = EncoderShape::from(config)};
  shape.image = ImageSize::from(config["image_size"], shape.image);
  const ImageSize patch = ImageSize::from(config["patch_size"], {shape.patch, shape.patch});
  if (patch.width != patch.height) config["patch_size"].unsupported("only square patches");
  if (patch.width > std::min(shape.image.width, shape.image.height)) {
    config["patch_size"].invalid("no more than image_size");
  }
  shape.patch = patch.width;
  shape.qkv_bias = config["qkv_bias"].flag_or(shape.qkv_bias);
  return shape;
}

Resize VitShape::resize(const ImageProcessor& processor) const {
  return {.width = image.width,
          .height = image.height,
          .filter = processor.filter,
          .scale = processor.scale,
          .shift = processor.shift,
          .patch = patch,
          .leading_rows = 1};
}

std::string vit_tensor_name(std::string stored) {
  constexpr std::string_view kPrefix = "vit.";
  constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kRenames = {{
      {"layers.", "encoder.layer."},
      {".attention.q_proj.", ".attention.attention.query."},
      {".attention.k_proj.", ".attention.attention.key."},
      {".attention.v_proj.", ".attention.attention.value."},
      {".attention.o_proj.", ".attention.output.dense."},
      {".mlp.fc1.", ".intermediate.dense."},
      {".mlp.fc2.", ".output.dense."},
  }};
  if (stored.starts_with(kPrefix)) stored.erase(0, kPrefix.size());
  for (const auto& [from, to] : kRenames) {
    if (const size_t at = stored.find(from); at != std::string::npos) stored.replace(at, from.size(), to);
  }
  return stored;
}

Value vit_encoder(Pass& pass, const VitShape& shape, const ImageProcessor& processor, Weights& weights,
                  Reads reads) {
  const EncoderShape& encoder = shape.encoder;
  Value x = embed_patches(pass, shape.resize(processor), encoder.hidden, weights);
  for (int i = 0; i < encoder.layers; ++i) {
    x = vit_layer(pass, read_layer(shape, weights, i), x,
                  i + 1 == encoder.layers ? reads : Reads::kEveryToken);
  }
  return pass.norm({.in = x, .weights = weights.norm("layernorm", encoder.hidden, encoder.epsilon)});
}

Value vit_classifier(Pass& pass, const VitShape& shape, const ImageProcessor& processor, Weights& weights,
                     int labels) {
  const Value first = vit_encoder(pass, shape, processor, weights, Reads::kFirstToken);
  return pass.linear({.name = "linear_classifier",
                      .in = first,
                      .weights = {weights.linear("classifier", labels, shape.encoder.hidden)}});
}

}  // namespace fuseline
