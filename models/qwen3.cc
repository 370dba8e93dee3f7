// Qwen3: a causal pre-norm stack with RMSNorm, grouped queries, rotary positions and SwiGLU.
#include "models/qwen3.h"

#include "models/heads.h"
#include "models/positions.h"
#include "models/yes_or_no.h"

namespace fuseline {
namespace {

constexpr const char* kQwen3Words = "embed_tokens.weight";

Encoder qwen3_encoder(Draft& draft) {
  const Config& config = draft.config;
  config["use_bidirectional_attention"].require_flag(false);
  const Shape shape = Shape::from(config,
                                  {.layers = 32,
                                   .hidden = 4096,
                                   .heads = 32,
                                   .head_size = 128,
                                   .intermediate = 22016,
                                   .activation = Activation::kSilu,
                                   .epsilon = 1e-6F,
                                   .norm_kind = NormKind::kRms,
                                   .norm_bias = false,
                                   .qkv_bias = false,
                                   .linear_bias = false,
                                   .causal = true},
                                  kQwen3Keys);
  const std::vector<float> frequencies = rotary_frequencies(config,
                                                            {.parameters = config["rope_parameters"],
                                                             .scaling = config["rope_scaling"],
                                                             .theta = config["rope_theta"]},
                                                            shape.head_size);
  const bool windows = config["use_sliding_window"].flag_or(false) && !config.is_null("sliding_window");

  std::vector<Layer> layers = read_qwen3_layers(draft, shape, "post_attention_layernorm");
  for (size_t i = 0; i < layers.size(); ++i) {
    SelfAttention& attention = layers[i].attention;
    attention.rotary.frequencies = frequencies;
    const bool late = static_cast<double>(i) >= config["max_window_layers"].number_or(28);
    if (!has_window(config, shape, i, windows && late)) continue;
    if (!windows)
      config["layer_types"].invalid("all full_attention without use_sliding_window and sliding_window");
    attention.op.reach = config["sliding_window"].size_or(4096) - 1;
  }
  const int vocabulary = config["vocab_size"].size_or(151936);
  const Value x =
      draft.embed({.words = draft.weights.tensor(kQwen3Words, {vocabulary, shape.hidden})}, 32768);
  return pre_norm_encoder(draft.pass, x, layers, shape.norm(draft.weights, "norm"));
}

Value qwen3_sequence_head(Draft& draft, const Encoder& encoder) {
  const Value last = encoder(Reads::kLastToken);
  const Value logits = classifier(draft, last, "score", false);
  const int vocabulary = draft.rules.tables.vocabulary;
  if (const Config padding = draft.config["pad_token_id"]) {
    draft.rules.trailing_id = static_cast<int32_t>(padding.integer(-1, vocabulary));
  }
  draft.rules.pair_template = template_of_classifier(
      draft.modules, draft.weights.tensor("score.weight", {logits.columns, last.columns}),
      draft.weights.tensor(kQwen3Words, {vocabulary, last.columns}));
  return logits;
}

Value qwen3_next_word_head(Draft& draft, const Encoder& encoder) {
  const Value last = encoder(Reads::kLastToken);
  const bool tied = draft.config["tie_word_embeddings"].flag_or(false);
  const Tensor words = draft.weights.tied("lm_head.weight", tied ? kQwen3Words : "lm_head.weight",
                                          {draft.rules.tables.vocabulary, last.columns});
  draft.rules.pair_template = template_of_language_model(draft.modules);
  return draft.pass.linear(
      {.name = "linear_classifier", .in = last, .weights = {{.matrix = yes_less_no(draft.modules, words)}}});
}

}  // namespace

std::vector<Layer> read_qwen3_layers(Draft& draft, const Shape& shape, const std::string& feed_forward_norm) {
  draft.config["attention_bias"].require_flag(false);
  const LayerNames names = {.layers = "layers.",
                            .attention_norm = "input_layernorm",
                            .query = "self_attn.q_proj",
                            .key = "self_attn.k_proj",
                            .value = "self_attn.v_proj",
                            .out = "self_attn.o_proj",
                            .feed_forward_norm = feed_forward_norm,
                            .gate = "mlp.gate_proj",
                            .up = "mlp.up_proj",
                            .down = "mlp.down_proj"};
  std::vector<Layer> layers = read_layers(draft.weights, shape, names);
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].attention.rotary = {
        .query_norm = shape.norm(draft.weights, names.module(i, "self_attn.q_norm"), shape.head_size),
        .key_norm = shape.norm(draft.weights, names.module(i, "self_attn.k_norm"), shape.head_size)};
  }
  return layers;
}

Family qwen3_family() {
  return {.model_types = {"qwen3"},
          .class_stems = {"Qwen3"},
          .tensor_prefix = "model.",
          .layer_prefixes = {"layers."},
          .overflows_fp16 = true,
          .text_encoder = qwen3_encoder,
          .sequence_head = qwen3_sequence_head,
          .next_word_head = qwen3_next_word_head};
}

}  // namespace fuseline
