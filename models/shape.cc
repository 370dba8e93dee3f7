#include "models/shape.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/status.h"

namespace fuseline {

Activation activation_named(std::string_view name, const Config& source) {
  using Spelling = std::pair<std::string_view, Activation>;
  constexpr auto kSpellings = std::to_array<Spelling>({
      {"gelu", Activation::kGelu},
      {"gelu_python", Activation::kGelu},
      {"gelu_new", Activation::kGeluTanh},
      {"gelu_fast", Activation::kGeluTanh},
      {"gelu_accurate", Activation::kGeluTanh},
      {"gelu_pytorch_tanh", Activation::kGeluTanh},
      {"gelu_python_tanh", Activation::kGeluTanh},
      {"quick_gelu", Activation::kQuickGelu},
      {"relu", Activation::kRelu},
      {"silu", Activation::kSilu},
      {"swish", Activation::kSilu},
      {"tanh", Activation::kTanh},
  });
  const auto* found = std::ranges::find(kSpellings, name, &Spelling::first);
  if (found == kSpellings.end()) {
    source.unsupported("gelu, its tanh forms such as gelu_new, quick_gelu, relu, silu and tanh");
  }
  return found->second;
}

Activation activation_of(const Config& value, Activation fallback) {
  return value ? activation_named(value.string(), value) : fallback;
}

Shape Shape::from(const Config& config, Shape defaults, const ShapeKeys& keys) {
  // Their product must fit an int.
  const auto small = [&](std::string_view key, int fallback) {
    return config[key] ? static_cast<int>(config[key].integer(1, 1 << 14)) : fallback;
  };
  Shape shape = defaults;
  shape.layers = small(keys.layers, shape.layers);
  shape.hidden = config[keys.hidden].size_or(shape.hidden);
  shape.heads = small(keys.heads, shape.heads);
  shape.key_heads = small(keys.key_heads, shape.key_heads > 0 ? shape.key_heads : shape.heads);
  shape.head_size = small(keys.head_size, shape.head_size);
  shape.intermediate = config[keys.intermediate].size_or(shape.intermediate);
  shape.activation = activation_of(config[keys.activation], shape.activation);
  shape.epsilon = static_cast<float>(config[keys.epsilon].number_or(shape.epsilon));

  if (shape.epsilon < 0) config[keys.epsilon].invalid("0 or more");
  if (shape.heads % shape.key_heads != 0) {
    config[keys.key_heads].invalid(text("a divisor of {}, {}", keys.heads, shape.heads));
  }
  if (shape.head_size == 0) {
    if (shape.hidden % shape.heads != 0) {
      config[keys.heads].invalid(text("a divisor of {}, {}", keys.hidden, shape.hidden));
    }
    shape.head_size = shape.hidden / shape.heads;
    if (config["head_dim"].size_or(shape.head_size) != shape.head_size) {
      config["head_dim"].unsupported(text("only {} / {}, {}", keys.hidden, keys.heads, shape.head_size));
    }
  }
  config["pruned_heads"].require_empty();
  config["per_layer_config"].require_empty();
  config["is_causal"].require_flag(shape.causal);
  return shape;
}

NormWeights Shape::norm(Weights& weights, const std::string& module, int columns) const {
  NormWeights norm = weights.norm(module, columns > 0 ? columns : hidden, epsilon, norm_bias);
  norm.kind = norm_kind;
  return norm;
}

}  // namespace fuseline
