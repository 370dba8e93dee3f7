// The transformer layers that the families are made of.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernels/include/pass.h"
#include "models/shape.h"
#include "models/weights.h"

namespace fuseline {

// Which rows of the last layer a head reads. For one token a sequence, that layer needs the keys and values
// of every token, and little else for the others.
enum class Reads : uint8_t { kEveryToken, kFirstToken, kLastToken };

// A model that is recorded up to its last layer. A call records the rest, and gives the last hidden state:
// [tokens, hidden], or [sequences, hidden] for one token. A second call makes a second branch.
using Encoder = std::function<Value(Reads)>;

struct SelfAttention {
  LinearWeights query;
  LinearWeights key;
  LinearWeights value;
  Rotary rotary;  // Optional.
  Attention op;   // All but its q, k and v.
};

struct Layer {
  NormWeights attention_norm;  // A pre-norm layer may have none.
  SelfAttention attention;
  LinearWeights out;
  NormWeights feed_forward_norm;
  LinearWeights gate;  // Optional.
  LinearWeights up;
  LinearWeights down;
  Activation activation = Activation::kGelu;
};

// The modules of a layer, as a checkpoint names them. One with no name is left for the family to fill in.
struct LayerNames {
  std::string layers;  // What stands before a layer's index: "encoder.layer."
  std::string attention_norm, query, key, value, out, feed_forward_norm, gate, up, down;

  std::string module(size_t layer, std::string_view name) const;
};

std::vector<Layer> read_layers(Weights& weights, const Shape& shape, const LayerNames& names);

// The tokens of `x` attend to their sequence. Q, K and V come from one product.
Value self_attention(Pass& pass, const SelfAttention& attention, Value x);
// `queries`, one row a sequence, attend to the tokens of `x`. Not with rotary positions.
Value attention_from(Pass& pass, const SelfAttention& attention, Value queries, Value x);

// x = norm(x + attention(x)), then x = norm(x + feed_forward(x)). The pass must outlast the result.
Encoder post_norm_encoder(Pass& pass, Value x, const std::vector<Layer>& layers);
// x += attention(norm(x)), then x += feed_forward(norm(x)), and after all layers `final_norm`.
Encoder pre_norm_encoder(Pass& pass, Value x, const std::vector<Layer>& layers,
                         const NormWeights& final_norm);
// x + feed_forward(norm(x)): the second half of a pre-norm layer.
Value pre_norm_feed_forward(Pass& pass, const Layer& layer, Value x);

// The rows of `x` that `reads` names.
Value rows_read(Pass& pass, Value x, Reads reads);

}  // namespace fuseline
