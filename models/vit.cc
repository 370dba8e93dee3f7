// ViT: a pre-norm encoder over a class token and an image's patches.
#include <array>
#include <string_view>
#include <utility>

#include "models/heads.h"
#include "models/patches.h"

namespace fuseline {
namespace {

// From the module names of transformers 5 to those that it saves under.
std::string vit_tensor_name(std::string stored) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kRenames = {{
      {"layers.", "encoder.layer."},
      {".attention.q_proj.", ".attention.attention.query."},
      {".attention.k_proj.", ".attention.attention.key."},
      {".attention.v_proj.", ".attention.attention.value."},
      {".attention.o_proj.", ".attention.output.dense."},
      {".mlp.fc1.", ".intermediate.dense."},
      {".mlp.fc2.", ".output.dense."},
  }};
  for (const auto& [from, to] : kRenames) {
    if (const size_t at = stored.find(from); at != std::string::npos) stored.replace(at, from.size(), to);
  }
  return stored;
}

Encoder vit_encoder(Draft& draft) {
  Weights& weights = draft.weights;
  const Shape shape = Shape::from(draft.config, {.qkv_bias = draft.config["qkv_bias"].flag_or(true)});
  const Resize resize = patch_resize(draft.config, draft.processor, {.processor = "ViT"});
  const Value x = embed_patches(draft.pass, resize,
                                {.convolution = read_convolution(
                                     weights, "embeddings.patch_embeddings.projection", shape.hidden, resize),
                                 .class_token = weights.tensor("embeddings.cls_token", {1, 1, shape.hidden}),
                                 .positions = weights.tensor("embeddings.position_embeddings",
                                                             {1, resize.rows_an_image(), shape.hidden})});
  const std::vector<Layer> layers = read_layers(weights, shape,
                                                {.layers = "encoder.layer.",
                                                 .attention_norm = "layernorm_before",
                                                 .query = "attention.attention.query",
                                                 .key = "attention.attention.key",
                                                 .value = "attention.attention.value",
                                                 .out = "attention.output.dense",
                                                 .feed_forward_norm = "layernorm_after",
                                                 .up = "intermediate.dense",
                                                 .down = "output.dense"});
  return pre_norm_encoder(draft.pass, x, layers, shape.norm(weights, "layernorm"));
}

Value vit_head(Draft& draft, const Encoder& encoder) {
  return classifier(draft, encoder(Reads::kFirstToken));
}

}  // namespace

Family vit_family() {
  return {.model_types = {"vit"},
          .class_stems = {"ViT"},
          .tensor_prefix = "vit.",
          .rename = vit_tensor_name,
          .layer_prefixes = {"encoder."},
          .image_encoder = vit_encoder,
          .pooling = Pooling::kFirst,
          .sequence_head = vit_head};
}

}  // namespace fuseline
