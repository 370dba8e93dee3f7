// T5's encoder: pre-norm with RMSNorm, no biases, unscaled attention, and positions only as a bias by
// distance.
#include <string>

#include "models/family.h"
#include "models/positions.h"

namespace fuseline {
namespace {

// T5 has no limit of its own. This one holds where neither the tokenizer nor the user sets a lower.
constexpr int kLongestT5Input = 8192;

Tensor t5_bias(Draft& draft, const Shape& shape) {
  const Config buckets_key = draft.config["relative_attention_num_buckets"];
  const Config distance_key = draft.config["relative_attention_max_distance"];
  const auto buckets = static_cast<int>(buckets_key ? buckets_key.integer(4, 256) : 32);
  const auto distance =
      static_cast<int>(distance_key ? distance_key.integer(buckets / 4 + 1, kLongestT5Input) : 128);
  const Tensor table = draft.weights.tensor(
      "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight", {buckets, shape.heads});
  return bias_by_distance(table, buckets, distance);
}

Encoder t5_encoder(Draft& draft) {
  const Config& config = draft.config;
  config["is_decoder"].require_flag(false);
  // "relu" or "gated-relu". The two keys that are derived from it win, if they were saved.
  const std::string kind = config["feed_forward_proj"].string_or("relu");
  const bool gated = config["is_gated_act"].flag_or(kind.starts_with("gated-"));
  const std::string activation = kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.find('-') + 1);
  const Shape shape = Shape::from(config,
                                  {.layers = 6,
                                   .hidden = 512,
                                   .heads = 8,
                                   .head_size = 64,
                                   .intermediate = 2048,
                                   .activation = activation_named(activation, config["feed_forward_proj"]),
                                   .epsilon = 1e-6F,
                                   .norm_kind = NormKind::kRms,
                                   .norm_bias = false,
                                   .qkv_bias = false,
                                   .linear_bias = false},
                                  {.layers = "num_layers",
                                   .hidden = "d_model",
                                   .heads = "num_heads",
                                   .head_size = "d_kv",
                                   .intermediate = "d_ff",
                                   .activation = "dense_act_fn",
                                   .epsilon = "layer_norm_epsilon"});

  std::vector<Layer> layers =
      read_layers(draft.weights, shape,
                  {.layers = "encoder.block.",
                   .attention_norm = "layer.0.layer_norm",
                   .query = "layer.0.SelfAttention.q",
                   .key = "layer.0.SelfAttention.k",
                   .value = "layer.0.SelfAttention.v",
                   .out = "layer.0.SelfAttention.o",
                   .feed_forward_norm = "layer.1.layer_norm",
                   .gate = gated ? "layer.1.DenseReluDense.wi_0" : "",
                   .up = gated ? "layer.1.DenseReluDense.wi_1" : "layer.1.DenseReluDense.wi",
                   .down = "layer.1.DenseReluDense.wo"});
  const Tensor bias = t5_bias(draft, shape);
  for (Layer& layer : layers) {
    layer.attention.op.scale = 1;
    layer.attention.op.bias = bias;
  }
  const Tensor words = draft.weights.tied("encoder.embed_tokens.weight", "shared.weight",
                                          {config["vocab_size"].size_or(32128), shape.hidden});
  return pre_norm_encoder(draft.pass, draft.embed({.words = words}, kLongestT5Input), layers,
                          shape.norm(draft.weights, "encoder.final_layer_norm"));
}

}  // namespace

Family t5_family() {
  return {.model_types = {"t5"},
          .class_stems = {"T5"},
          .tensor_prefix = "transformer.",
          .layer_prefixes = {"encoder."},
          .overflows_fp16 = true,
          .text_encoder = t5_encoder};
}

}  // namespace fuseline
