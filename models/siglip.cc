// SigLIP: CLIP whose text is padded and read in both directions, and whose images are pooled by attention.
#include <vector>

#include "models/clip.h"
#include "models/patches.h"
#include "models/vocabulary.h"

namespace fuseline {
namespace {

Shape siglip_shape(const Config& config) {
  return Shape::from(config, {.activation = Activation::kGeluTanh, .epsilon = 1e-6F});
}

Encoder siglip_text_encoder(Draft& draft) {
  const Config config = draft.config["text_config"];
  const Shape shape = siglip_shape(config);
  // The id in config.json is a default that the released models never set.
  draft.rules.padding_id = padding_token_id(draft.modules.encoder_folder);
  const Value last = clip_last_token(draft, config, shape, 32000, 64);
  const int width = config["projection_size"].size_or(shape.hidden);
  return constant_encoder(
      draft.pass.linear({.name = "linear_projection",
                         .in = last,
                         .weights = {draft.weights.linear("text_model.head", width, shape.hidden)}}));
}

// A learnt probe attends to the patches, and half a pre-norm layer follows.
Value siglip_attention_pool(Draft& draft, const Shape& shape, Value patches) {
  Weights& weights = draft.weights;
  Pass& pass = draft.pass;
  const std::string head = "vision_model.head.";
  const int64_t hidden = shape.hidden;
  const LinearWeights qkv = {
      .matrix = weights.tensor(head + "attention.in_proj_weight", {3 * hidden, hidden}),
      .bias = weights.tensor(head + "attention.in_proj_bias", {3 * hidden})};
  const Layer layer = {.attention = {.query = part_of(qkv, 0, 3),
                                     .key = part_of(qkv, 1, 3),
                                     .value = part_of(qkv, 2, 3),
                                     .op = {.heads = shape.heads}},
                       .out = weights.linear(head + "attention.out_proj", shape.hidden, shape.hidden),
                       .feed_forward_norm = shape.norm(weights, head + "layernorm"),
                       .up = weights.linear(head + "mlp.fc1", shape.intermediate, shape.hidden),
                       .down = weights.linear(head + "mlp.fc2", shape.hidden, shape.intermediate),
                       .activation = shape.activation};

  // The same row for every image: the bias of a product whose matrix is zero.
  const LinearWeights constant = {.matrix = Tensor::from(std::vector<float>(hidden * hidden), hidden, hidden),
                                  .bias = weights.tensor(head + "probe", {1, 1, hidden})};
  const Value probe = pass.linear(
      {.name = "linear_probe", .in = rows_read(pass, patches, Reads::kFirstToken), .weights = {constant}});
  const Value context = attention_from(pass, layer.attention, probe, patches);
  return pre_norm_feed_forward(pass, layer,
                               pass.linear({.name = "linear_out", .in = context, .weights = {layer.out}}));
}

Encoder siglip_image_encoder(Draft& draft) {
  const Config config = draft.config["vision_config"];
  config["vision_use_head"].require_flag(true);
  const Shape shape = siglip_shape(config);
  const Resize resize = patch_resize(config, draft.processor, {.processor = "Siglip", .class_token = false});
  const std::string embeddings = "vision_model.embeddings.";
  const Value x = embed_patches(
      draft.pass, resize,
      {.convolution = read_convolution(draft.weights, embeddings + "patch_embedding", shape.hidden, resize),
       .positions = draft.weights.tensor(embeddings + "position_embedding.weight",
                                         {resize.rows_an_image(), shape.hidden})});
  const Encoder tower = clip_tower(draft, shape, "vision_model.", x, "post_layernorm");
  return constant_encoder(siglip_attention_pool(draft, shape, tower(Reads::kEveryToken)));
}

}  // namespace

Family siglip_family() {
  return {.model_types = {"siglip"},
          .class_stems = {"Siglip"},
          .layer_prefixes = {"text_model.encoder.", "vision_model.encoder."},
          .text_encoder = siglip_text_encoder,
          .image_encoder = siglip_image_encoder};
}

}  // namespace fuseline
