// T5: pre-norm with RMSNorm, no biases, unscaled attention, and positions only as a bias by distance.
#include <cmath>
#include <string>

#include "base/status.h"
#include "models/family.h"
#include "models/generation_config.h"
#include "models/positions.h"

namespace fuseline {
namespace {

// T5 has no limit of its own. This one holds where neither the tokenizer nor the user sets a lower.
constexpr int kLongestT5Input = 8192;

// "relu" or "gated-relu". The two keys that are derived from it win, if they were saved.
std::string t5_feed_forward(const Config& config) { return config["feed_forward_proj"].string_or("relu"); }

Shape t5_shape(const Config& config) {
  config["is_decoder"].require_flag(false);
  const std::string kind = t5_feed_forward(config);
  const std::string activation = kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.find('-') + 1);
  return Shape::from(config,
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
}

Tensor t5_bias(Draft& draft, const Shape& shape, const std::string& stack) {
  const bool decoder = stack == "decoder";
  const Config buckets_key = draft.config["relative_attention_num_buckets"];
  const Config distance_key = draft.config["relative_attention_max_distance"];
  const auto buckets = static_cast<int>(buckets_key ? buckets_key.integer(4, 256) : 32);
  const int exact = buckets / (decoder ? 2 : 4);  // So many distances have a bucket each.
  const auto distance =
      static_cast<int>(distance_key ? distance_key.integer(exact + 1, kLongestT5Input) : 128);
  if (distance <= exact) distance_key.invalid(text("above {}", exact));
  const Tensor table = draft.weights.tensor(
      stack + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight", {buckets, shape.heads});
  return (decoder ? bias_by_distance_back : bias_by_distance)(table, buckets, distance);
}

// Of "encoder" or "decoder". The decoder's attention to the source is not among them.
std::vector<Layer> t5_layers(Draft& draft, const Shape& shape, const std::string& stack) {
  const bool gated =
      draft.config["is_gated_act"].flag_or(t5_feed_forward(draft.config).starts_with("gated-"));
  const std::string last = stack == "decoder" ? "layer.2." : "layer.1.";
  std::vector<Layer> layers = read_layers(draft.weights, shape,
                                          {.layers = stack + ".block.",
                                           .attention_norm = "layer.0.layer_norm",
                                           .query = "layer.0.SelfAttention.q",
                                           .key = "layer.0.SelfAttention.k",
                                           .value = "layer.0.SelfAttention.v",
                                           .out = "layer.0.SelfAttention.o",
                                           .feed_forward_norm = last + "layer_norm",
                                           .gate = gated ? last + "DenseReluDense.wi_0" : "",
                                           .up = last + (gated ? "DenseReluDense.wi_1" : "DenseReluDense.wi"),
                                           .down = last + "DenseReluDense.wo"});
  const Tensor bias = t5_bias(draft, shape, stack);
  for (Layer& layer : layers) {
    layer.attention.op.scale = 1;
    layer.attention.op.bias = bias;
  }
  return layers;
}

// A table that is tied to the shared one, unless the checkpoint has it under its own name.
Tensor t5_table(Draft& draft, const Shape& shape, const std::string& module) {
  const char* shared = draft.weights.has("shared.weight") || !draft.weights.has("encoder.embed_tokens.weight")
                           ? "shared.weight"
                           : "encoder.embed_tokens.weight";
  return draft.weights.tied(module + ".weight", shared,
                            {draft.config["vocab_size"].size_or(32128), shape.hidden});
}

Encoder t5_encoder(Draft& draft) {
  const Shape shape = t5_shape(draft.config);
  const std::vector<Layer> layers = t5_layers(draft, shape, "encoder");
  const Value x = draft.embed({.words = t5_table(draft, shape, "encoder.embed_tokens")}, kLongestT5Input);
  return pre_norm_encoder(draft.pass, x, layers, shape.norm(draft.weights, "encoder.final_layer_norm"));
}

// One token of each sequence. `across` has only an attention, which is to the source.
Value t5_decoder_layer(Pass& pass, const Layer& own, const Layer& across, int layer, Value x) {
  const SelfAttention& w = own.attention;
  const int heads = w.op.heads;
  Value in = pass.norm({.in = x, .weights = own.attention_norm});
  const auto [q, k, v] =
      pass.linear({.name = "linear_qkv", .in = in, .weights = {w.query, w.key, w.value}}).split<3>();
  Value context = pass.cached_attention(
      {.q = q, .k = k, .v = v, .layer = layer, .heads = heads, .scale = 1, .bias = w.op.bias});
  x = pass.linear({.name = "linear_out", .in = context, .weights = {own.out}, .residual = x});

  in = pass.norm({.in = x, .weights = across.attention_norm});
  const Value query = pass.linear({.name = "linear_q", .in = in, .weights = {across.attention.query}});
  context = pass.cached_attention({.q = query, .layer = layer, .heads = heads, .scale = 1});
  x = pass.linear({.name = "linear_out", .in = context, .weights = {across.out}, .residual = x});
  return pre_norm_feed_forward(pass, own, x);
}

// The first T5 divides the head's input by sqrt(hidden), and T5 1.1 and Flan-T5 do not. Before transformers 5
// only `tie_word_embeddings` told them apart.
NormWeights t5_last_norm(Draft& draft, const Shape& shape) {
  NormWeights norm = shape.norm(draft.weights, "decoder.final_layer_norm");
  if (!draft.config["scale_decoder_outputs"].or_else(draft.config["tie_word_embeddings"]).flag_or(true))
    return norm;
  std::vector<float> gain = norm.gain.floats();
  for (float& factor : gain) factor /= std::sqrt(static_cast<float>(shape.hidden));
  norm.gain = Tensor::from(std::move(gain), 1, shape.hidden);
  return norm;
}

bool t5_generates(const Draft& draft) {
  const std::vector<Config> classes = draft.config["architectures"].items();
  const std::string name = classes.empty() ? "T5ForConditionalGeneration" : classes.front().string();
  return (name == "T5ForConditionalGeneration" || name == "T5WithLMHeadModel") &&
         draft.weights.has("decoder.final_layer_norm.weight");
}

std::optional<Generator> t5_generator(Draft& draft) {
  if (!t5_generates(draft)) return std::nullopt;
  Shape shape = t5_shape(draft.config);
  if (const Config layers = draft.config["num_decoder_layers"])
    shape.layers = static_cast<int>(layers.integer(1, 1 << 14));
  const std::vector<Layer> own = t5_layers(draft, shape, "decoder");
  const std::vector<Layer> across = read_layers(draft.weights, shape,
                                                {.layers = "decoder.block.",
                                                 .attention_norm = "layer.1.layer_norm",
                                                 .query = "layer.1.EncDecAttention.q",
                                                 .key = "layer.1.EncDecAttention.k",
                                                 .value = "layer.1.EncDecAttention.v",
                                                 .out = "layer.1.EncDecAttention.o"});

  const Value source = t5_encoder(draft)(Reads::kEveryToken);
  for (int i = 0; i < shape.layers; ++i) {
    const SelfAttention& w = across[i].attention;
    const auto [k, v] =
        draft.pass.linear({.name = "linear_kv", .in = source, .weights = {w.key, w.value}}).split<2>();
    draft.pass.store_source({.k = k, .v = v, .layer = i});
  }

  const int vocabulary = draft.rules.tables.vocabulary;
  const GenerationConfig settings(draft.modules.encoder_folder, draft.config, vocabulary);
  Pass step;
  Value x = step.embed_choice(
      {.words = t5_table(draft, shape, "decoder.embed_tokens"), .start_id = settings.start_id()});
  for (int i = 0; i < shape.layers; ++i) x = t5_decoder_layer(step, own[i], across[i], i, x);
  x = step.norm({.in = x, .weights = t5_last_norm(draft, shape)});
  const Value logits =
      step.linear({.name = "linear_logits", .in = x, .weights = {{t5_table(draft, shape, "lm_head")}}});
  step.choose({logits});
  step.optional_output(logits);

  Generator generator{.encode = std::move(draft.pass),
                      .step = std::move(step),
                      .cache = {.layers = shape.layers,
                                .heads = shape.heads,
                                .head_size = shape.head_size,
                                .vocabulary = vocabulary}};
  settings.describe(generator);
  return generator;
}

}  // namespace

Family t5_family() {
  return {.model_types = {"t5"},
          .class_stems = {"T5"},
          .tensor_prefix = "transformer.",
          .layer_prefixes = {"encoder."},
          .overflows_fp16 = true,
          .text_encoder = t5_encoder,
          .generator = t5_generator};
}

}  // namespace fuseline
