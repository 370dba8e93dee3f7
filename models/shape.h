// The sizes of a stack of transformer layers, from config.json.
#pragma once

#include <string>
#include <string_view>

#include "kernels/include/linear.h"
#include "models/config.h"
#include "models/weights.h"

namespace fuseline {

// The keys of config.json. An empty one stands for a value that the family does not let a config change.
struct ShapeKeys {
  std::string_view layers = "num_hidden_layers";
  std::string_view hidden = "hidden_size";
  std::string_view heads = "num_attention_heads";
  std::string_view key_heads;
  std::string_view head_size;
  std::string_view intermediate = "intermediate_size";
  std::string_view activation = "hidden_act";
  std::string_view epsilon = "layer_norm_eps";
};

// The values here are BERT-base's.
struct Shape {
  int layers = 12;
  int hidden = 768;
  int heads = 12;
  int key_heads = 0;  // As a default, 0 stands for `heads`,
  int head_size = 0;  // and here for `hidden / heads`.
  int intermediate = 3072;
  Activation activation = Activation::kGelu;
  float epsilon = 1e-12F;

  NormKind norm_kind = NormKind::kLayer;
  bool norm_bias = true;
  bool qkv_bias = true;
  bool linear_bias = true;  // Of a layer's other products.
  bool causal = false;

  // `defaults` must be those of transformers, which leaves a value out of config.json at times.
  static Shape from(const Config& config, Shape defaults, const ShapeKeys& keys = {});

  // A norm of this model's kind, over `hidden` columns unless said otherwise.
  NormWeights norm(Weights& weights, const std::string& module, int columns = 0) const;
};

// From one of transformers' names. `source` is blamed for a name that is not supported.
Activation activation_named(std::string_view name, const Config& source);
Activation activation_of(const Config& value, Activation fallback);

}  // namespace fuseline
