// ModernBERT: a pre-norm encoder with rotary positions and GeGLU, most of whose layers see only a window.
#include "models/family.h"
#include "models/heads.h"
#include "models/positions.h"

namespace fuseline {
namespace {

constexpr const char* kModernBertWords = "embeddings.tok_embeddings.weight";

Shape modernbert_shape(const Config& config) {
  return Shape::from(
      config,
      {.layers = 22, .intermediate = 1152, .epsilon = 1e-5F, .norm_bias = config["norm_bias"].flag_or(false)},
      {.activation = "hidden_activation", .epsilon = "norm_eps"});
}

std::vector<float> modernbert_frequencies(const Config& config, const Shape& shape, bool local) {
  // A null, unlike a missing key, gives the local layers the global base.
  const bool own_base = local && !config.is_null("local_rope_theta");
  return rotary_frequencies(
      config,
      {.parameters = config["rope_parameters"][local ? kSlidingAttention : kFullAttention],
       .scaling = config["rope_scaling"],
       .theta = config[own_base ? "local_rope_theta" : "global_rope_theta"],
       .default_theta = own_base ? 10000. : 160000.},
      shape.head_size);
}

Layer modernbert_layer(Draft& draft, const Shape& shape, int index) {
  const Config& config = draft.config;
  const LayerNames names = {.layers = "layers."};
  const auto norm = [&](const char* name) { return shape.norm(draft.weights, names.module(index, name)); };
  const auto linear = [&](const char* name, int outputs, int inputs, const char* bias) {
    return draft.weights.linear(names.module(index, name), outputs, inputs, config[bias].flag_or(false));
  };
  const bool local =
      has_window(config, shape, index, index % config["global_attn_every_n_layers"].size_or(3) != 0);
  const int reach = config["sliding_window"].size_or(config["local_attention"].size_or(128) / 2);
  const LinearWeights qkv = linear("attn.Wqkv", 3 * shape.hidden, shape.hidden, "attention_bias");
  const LinearWeights wide = linear("mlp.Wi", 2 * shape.intermediate, shape.hidden, "mlp_bias");
  return {.attention_norm = index == 0 ? NormWeights{} : norm("attn_norm"),  // The embedding ends in a norm.
          .attention = {.query = part_of(qkv, 0, 3),
                        .key = part_of(qkv, 1, 3),
                        .value = part_of(qkv, 2, 3),
                        .rotary = {.frequencies = modernbert_frequencies(config, shape, local)},
                        .op = {.heads = shape.heads, .reach = local ? std::optional(reach) : std::nullopt}},
          .out = linear("attn.Wo", shape.hidden, shape.hidden, "attention_bias"),
          .feed_forward_norm = norm("mlp_norm"),
          .gate = part_of(wide, 0, 2),
          .up = part_of(wide, 1, 2),
          .down = linear("mlp.Wo", shape.hidden, shape.intermediate, "mlp_bias"),
          .activation = shape.activation};
}

Encoder modernbert_encoder(Draft& draft) {
  const Shape shape = modernbert_shape(draft.config);
  const int vocabulary = draft.config["vocab_size"].size_or(50368);
  const Value x = draft.embed(
      {.words = draft.weights.tied(kModernBertWords, "decoder.weight", {vocabulary, shape.hidden}),
       .norm = shape.norm(draft.weights, "embeddings.norm")},
      8192);
  std::vector<Layer> layers(shape.layers);
  for (int i = 0; i < shape.layers; ++i) layers[i] = modernbert_layer(draft, shape, i);
  return pre_norm_encoder(draft.pass, x, layers, shape.norm(draft.weights, "final_norm"));
}

// All three heads start with its transform.
MaskedWordHead modernbert_head(Draft& draft) {
  const Config& config = draft.config;
  const Shape shape = modernbert_shape(config);
  return {.dense = draft.weights.linear("head.dense", shape.hidden, shape.hidden,
                                        config["classifier_bias"].flag_or(false)),
          .activation = activation_of(config["classifier_activation"], Activation::kGelu),
          .norm = shape.norm(draft.weights, "head.norm")};
}

Value modernbert_sequence_head(Draft& draft, const Encoder& encoder) {
  const Config setting = draft.config["classifier_pooling"];
  const std::string pooling = setting.string_or("cls");
  if (pooling != "cls" && pooling != "mean") setting.unsupported("cls and mean");
  const Value pooled =
      pooling == "cls" ? encoder(Reads::kFirstToken) : draft.pass.pool({.in = encoder(Reads::kEveryToken)});
  return classifier(draft, modernbert_head(draft).transform(draft.pass, pooled));
}

Value modernbert_token_head(Draft& draft, const Encoder& encoder) {
  return classifier(draft, modernbert_head(draft).transform(draft.pass, encoder(Reads::kEveryToken)));
}

Value modernbert_masked_word_head(Draft& draft, const Encoder& encoder) {
  const Value x = encoder(Reads::kEveryToken);
  const bool bias = draft.config["decoder_bias"].flag_or(true);
  MaskedWordHead head = modernbert_head(draft);
  head.decoder = read_decoder(draft, "decoder", kModernBertWords, bias ? "decoder.bias" : "", x.columns);
  return head.logits(draft.pass, x);
}

}  // namespace

Family modernbert_family() {
  return {.model_types = {"modernbert"},
          .class_stems = {"ModernBert"},
          .tensor_prefix = "model.",
          .layer_prefixes = {"embeddings.", "layers."},
          .text_encoder = modernbert_encoder,
          .sequence_head = modernbert_sequence_head,
          .token_head = modernbert_token_head,
          .masked_word_head = modernbert_masked_word_head};
}

}  // namespace fuseline
