// Gemma 3's text model, as EmbeddingGemma uses it: each branch of a layer has a norm before it and after it.
#include <cmath>

#include "models/positions.h"
#include "models/qwen3.h"

namespace fuseline {
namespace {

Shape gemma3_shape(const Config& config) {
  ShapeKeys keys = kQwen3Keys;
  keys.activation = "hidden_activation";
  return Shape::from(config,
                     {.layers = 26,
                      .hidden = 2304,
                      .heads = 8,
                      .key_heads = 4,
                      .head_size = 256,
                      .intermediate = 9216,
                      .activation = Activation::kGeluTanh,
                      .epsilon = 1e-6F,
                      .norm_kind = NormKind::kGemma,
                      .norm_bias = false,
                      .qkv_bias = false,
                      .linear_bias = false,
                      .causal = true},
                     keys);
}

void set_up_gemma3_attention(const Config& config, const Shape& shape, size_t layer,
                             SelfAttention& attention) {
  const bool local =
      has_window(config, shape, layer, (layer + 1) % config["sliding_window_pattern"].size_or(6) != 0);
  const RopeSettings rope = {
      .parameters = config["rope_parameters"][local ? kSlidingAttention : kFullAttention],
      .scaling = local ? Config() : config["rope_scaling"],
      .theta = config[local ? "rope_local_base_freq" : "rope_theta"],
      .default_theta = local ? 1e4 : 1e6};
  attention.rotary.frequencies = rotary_frequencies(config, rope, shape.head_size);

  Attention& op = attention.op;
  op.scale = 1 / std::sqrt(static_cast<float>(config["query_pre_attn_scalar"].size_or(256)));
  op.causal = !config["use_bidirectional_attention"].flag_or(false);
  const int window = config["sliding_window"].size_or(4096);
  if (local) op.reach = op.causal ? window - 1 : window / 2;
}

Encoder gemma3_encoder(Draft& draft) {
  const Config& config = draft.config;
  config["attn_logit_softcapping"].require_empty();
  const Shape shape = gemma3_shape(config);
  std::vector<Layer> layers = read_qwen3_layers(draft, shape, "pre_feedforward_layernorm");
  const auto norm_of = [&](size_t layer, const char* name) {
    return shape.norm(draft.weights, LayerNames{.layers = "layers."}.module(layer, name));
  };

  Pass& pass = draft.pass;
  const int vocabulary = config["vocab_size"].size_or(262208);
  Value x = draft.embed({.words = draft.weights.tensor("embed_tokens.weight", {vocabulary, shape.hidden}),
                         .scale = std::sqrt(static_cast<float>(shape.hidden))},
                        131072);
  Value normed = pass.norm({.in = x, .weights = layers.front().attention_norm});
  // One step ends a branch and starts the next: x += after(branch), and normed = next(x).
  const auto join = [&](Value branch, const NormWeights& after, const NormWeights& next, bool keeps_sum) {
    const Value both =
        pass.norm({.in = branch, .residual = x, .weights = next, .inner = after, .keeps_sum = keeps_sum});
    normed = both.slice(0, shape.hidden);
    if (keeps_sum) x = both.slice(shape.hidden, shape.hidden);
  };
  for (size_t i = 0; i < layers.size(); ++i) {
    Layer& w = layers[i];
    set_up_gemma3_attention(config, shape, i, w.attention);
    const Value context = self_attention(pass, w.attention, normed);
    join(pass.linear({.name = "linear_out", .in = context, .weights = {w.out}}),
         norm_of(i, "post_attention_layernorm"), w.feed_forward_norm, true);

    const bool more = i + 1 < layers.size();
    join(pass.feed_forward(
             {.in = normed, .gate = w.gate, .up = w.up, .down = w.down, .activation = w.activation}),
         norm_of(i, "post_feedforward_layernorm"),
         more ? layers[i + 1].attention_norm : shape.norm(draft.weights, "norm"), more);
  }
  return [&pass, normed](Reads reads) { return rows_read(pass, normed, reads); };
}

}  // namespace

Family gemma3_family() {
  return {.model_types = {"gemma3_text"},
          .class_stems = {"Gemma3Text", "Gemma3"},
          .tensor_prefix = "model.",
          .layer_prefixes = {"layers."},
          .overflows_fp16 = true,
          .text_encoder = gemma3_encoder};
}

}  // namespace fuseline
