// CLIP: a causal text tower and a ViT, each projected into one space.
#include "models/clip.h"

#include "models/patches.h"

namespace fuseline {
namespace {

// Older files have both keys, and the longer one wins.
Config clip_config(const Draft& draft, const std::string& key) {
  return draft.config[key + "_dict"].or_else(draft.config[key]);
}

Encoder clip_projection(Draft& draft, Value x, const std::string& module) {
  const int width = draft.config["projection_dim"].size_or(512);
  return constant_encoder(
      draft.pass.linear({.name = "linear_projection",
                         .in = x,
                         .weights = {draft.weights.linear(module, width, x.columns, false)}}));
}

Encoder clip_text_encoder(Draft& draft) {
  const Config config = clip_config(draft, "text_config");
  const Shape shape = Shape::from(config, {.hidden = 512,
                                           .heads = 8,
                                           .intermediate = 2048,
                                           .activation = Activation::kQuickGelu,
                                           .epsilon = 1e-5F,
                                           .causal = true});
  // The first configs had a wrong id here, 2, and transformers still takes it to mean the largest.
  const Config end = config["eos_token_id"];
  const auto end_id = static_cast<int32_t>(end ? end.integer(0, 1 << 24) : 49407);
  draft.rules.ends_at_largest_id = end_id == 2;
  if (end_id != 2) draft.rules.end_id = end_id;
  return clip_projection(draft, clip_last_token(draft, config, shape, 49408, 77), "text_projection");
}

Encoder clip_image_encoder(Draft& draft) {
  Weights& weights = draft.weights;
  const Config config = clip_config(draft, "vision_config");
  const Shape shape = Shape::from(config, {.activation = Activation::kQuickGelu, .epsilon = 1e-5F});
  const Resize resize = patch_resize(config, draft.processor, {.processor = "CLIP", .patch = 32});
  const std::string embeddings = "vision_model.embeddings.";
  const Value x = embed_patches(
      draft.pass, resize,
      {.convolution = read_convolution(weights, embeddings + "patch_embedding", shape.hidden, resize, false),
       .class_token = weights.tensor(embeddings + "class_embedding", {shape.hidden}),
       .positions =
           weights.tensor(embeddings + "position_embedding.weight", {resize.rows_an_image(), shape.hidden}),
       .norm = shape.norm(weights, "vision_model.pre_layrnorm")});
  const Encoder tower = clip_tower(draft, shape, "vision_model.", x, "post_layernorm");
  return clip_projection(draft, tower(Reads::kFirstToken), "visual_projection");
}

}  // namespace

Encoder clip_tower(Draft& draft, const Shape& shape, const std::string& tower, Value x,
                   const std::string& final_norm) {
  const std::vector<Layer> layers = read_layers(draft.weights, shape,
                                                {.layers = tower + "encoder.layers.",
                                                 .attention_norm = "layer_norm1",
                                                 .query = "self_attn.q_proj",
                                                 .key = "self_attn.k_proj",
                                                 .value = "self_attn.v_proj",
                                                 .out = "self_attn.out_proj",
                                                 .feed_forward_norm = "layer_norm2",
                                                 .up = "mlp.fc1",
                                                 .down = "mlp.fc2"});
  return pre_norm_encoder(draft.pass, x, layers, shape.norm(draft.weights, tower + final_norm));
}

Value clip_last_token(Draft& draft, const Config& config, const Shape& shape, int vocabulary, int positions) {
  const Value x =
      draft.embed({.words = draft.weights.tensor("text_model.embeddings.token_embedding.weight",
                                                 {config["vocab_size"].size_or(vocabulary), shape.hidden}),
                   .positions = draft.weights.tensor(
                       "text_model.embeddings.position_embedding.weight",
                       {config["max_position_embeddings"].size_or(positions), shape.hidden})});
  return clip_tower(draft, shape, "text_model.", x, "final_layer_norm")(Reads::kLastToken);
}

Family clip_family() {
  return {.model_types = {"clip"},
          .class_stems = {"CLIP"},
          .layer_prefixes = {"text_model.encoder.", "vision_model.encoder."},
          .text_encoder = clip_text_encoder,
          .image_encoder = clip_image_encoder};
}

}  // namespace fuseline
