#include "models/encoder.h"

#include <string>

#include "base/status.h"

namespace fuseline {
namespace {

Activation activation_of(const Config& value) {
  const std::string name = value.string_or("gelu");
  if (name == "gelu" || name == "gelu_python") return Activation::kGelu;
  for (const char* spelling :
       {"gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"}) {
    if (name == spelling) return Activation::kGeluTanh;
  }
  if (name == "relu") return Activation::kRelu;
  if (name == "tanh") return Activation::kTanh;
  value.unsupported("gelu, its tanh forms such as gelu_new, relu and tanh");
}

}  // namespace

EncoderShape EncoderShape::from(const Config& config) {
  EncoderShape shape;
  shape.layers = config["num_hidden_layers"].size_or(shape.layers);
  shape.hidden = config["hidden_size"].size_or(shape.hidden);
  shape.heads = config["num_attention_heads"].size_or(shape.heads);
  shape.intermediate = config["intermediate_size"].size_or(shape.intermediate);
  shape.activation = activation_of(config["hidden_act"]);
  shape.epsilon = static_cast<float>(config["layer_norm_eps"].number_or(shape.epsilon));

  if (shape.epsilon < 0) config["layer_norm_eps"].invalid("0 or more");
  if (shape.hidden % shape.heads != 0) {
    config["num_attention_heads"].invalid(text("a divisor of hidden_size, {}", shape.hidden));
  }
  const int head_size = shape.hidden / shape.heads;
  if (config["head_dim"].size_or(head_size) != head_size) {
    config["head_dim"].unsupported(text("only hidden_size / num_attention_heads, {}", head_size));
  }
  config["pruned_heads"].require_empty();
  config["is_causal"].require_flag(false);
  return shape;
}

Value self_attention(Pass& pass, const AttentionWeights& weights, Value x) {
  const auto [q, k, v] =
      pass.linear({.name = "linear_qkv", .in = x, .weights = {weights.query, weights.key, weights.value}})
          .split<3>();
  return pass.attention({.q = q, .k = k, .v = v, .heads = weights.heads});
}

Value attention_from(Pass& pass, const AttentionWeights& weights, Value queries, Value x) {
  const Value q = pass.linear({.name = "linear_q", .in = queries, .weights = {weights.query}});
  const auto [k, v] =
      pass.linear({.name = "linear_kv", .in = x, .weights = {weights.key, weights.value}}).split<2>();
  return pass.attention({.q = q, .k = k, .v = v, .heads = weights.heads});
}

}  // namespace fuseline
