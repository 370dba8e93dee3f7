#include "models/encoder.h"

#include <span>

#include "base/status.h"

namespace fuseline {
namespace {

Value attend(Pass& pass, Attention op, Value q, Value k, Value v) {
  op.q = q;
  op.k = k;
  op.v = v;
  return pass.attention(op);
}

// Only the queries that `reads` names need attend, but a single one always stands at place 0.
Value attend_all(Pass& pass, const SelfAttention& w, Value x, Reads reads) {
  const Value qkv =
      pass.linear({.name = "linear_qkv", .in = x, .weights = {w.query, w.key, w.value}, .rotary = w.rotary});
  const auto queries = static_cast<int>(w.query.matrix.rows);
  const Value q = qkv.slice(0, queries);
  const auto [k, v] = qkv.slice(queries, qkv.columns - queries).split<2>();
  if (reads == Reads::kFirstToken) return attend(pass, w.op, rows_read(pass, q, reads), k, v);
  return rows_read(pass, attend(pass, w.op, q, k, v), reads);
}

// Whether the first token's query can be a product of its own. Rotation needs Q, K and V from one.
bool projects_one_query(const Layer& w, Reads reads) {
  return reads == Reads::kFirstToken && !w.attention.rotary;
}

// `tokens` is [tokens, hidden]. The result has the rows that `reads` names.
Value post_norm_layer(Pass& pass, const Layer& w, Value tokens, Reads reads) {
  Value x = rows_read(pass, tokens, reads);
  const Value context = projects_one_query(w, reads) ? attention_from(pass, w.attention, x, tokens)
                                                     : attend_all(pass, w.attention, tokens, reads);
  x = pass.linear(
      {.name = "linear_out", .in = context, .weights = {w.out}, .residual = x, .norm = w.attention_norm});
  return pass.feed_forward({.in = x,
                            .up = w.up,
                            .down = w.down,
                            .activation = w.activation,
                            .residual = x,
                            .norm = w.feed_forward_norm});
}

Value pre_norm_layer(Pass& pass, const Layer& w, Value tokens, Reads reads) {
  const auto normed = [&](Value x) {
    return w.attention_norm ? pass.norm({.in = x, .weights = w.attention_norm}) : x;
  };
  const Value all = normed(tokens);
  const Value x = rows_read(pass, tokens, reads);
  const Value context = projects_one_query(w, reads) ? attention_from(pass, w.attention, normed(x), all)
                                                     : attend_all(pass, w.attention, all, reads);
  return pre_norm_feed_forward(
      pass, w, pass.linear({.name = "linear_out", .in = context, .weights = {w.out}, .residual = x}));
}

std::span<const Layer> all_but_last(const std::vector<Layer>& layers) {
  return std::span(layers).first(layers.size() - 1);
}

}  // namespace

std::string LayerNames::module(size_t layer, std::string_view name) const {
  return text("{}{}.{}", layers, layer, name);
}

std::vector<Layer> read_layers(Weights& weights, const Shape& shape, const LayerNames& names) {
  const int hidden = shape.hidden;
  const int queries = shape.heads * shape.head_size;
  const int keys = shape.key_heads * shape.head_size;
  std::vector<Layer> layers;
  layers.reserve(shape.layers);
  for (int i = 0; i < shape.layers; ++i) {
    const auto norm = [&](const std::string& name) {
      return name.empty() ? NormWeights{} : shape.norm(weights, names.module(i, name));
    };
    const auto linear = [&](const std::string& name, int outputs, int inputs, bool bias) {
      return name.empty() ? LinearWeights{} : weights.linear(names.module(i, name), outputs, inputs, bias);
    };
    layers.push_back(
        {.attention_norm = norm(names.attention_norm),
         .attention = {.query = linear(names.query, queries, hidden, shape.qkv_bias),
                       .key = linear(names.key, keys, hidden, shape.qkv_bias),
                       .value = linear(names.value, keys, hidden, shape.qkv_bias),
                       .op = {.heads = shape.heads, .key_heads = shape.key_heads, .causal = shape.causal}},
         .out = linear(names.out, hidden, queries, shape.linear_bias),
         .feed_forward_norm = norm(names.feed_forward_norm),
         .gate = linear(names.gate, shape.intermediate, hidden, shape.linear_bias),
         .up = linear(names.up, shape.intermediate, hidden, shape.linear_bias),
         .down = linear(names.down, hidden, shape.intermediate, shape.linear_bias),
         .activation = shape.activation});
  }
  return layers;
}

Value self_attention(Pass& pass, const SelfAttention& attention, Value x) {
  return attend_all(pass, attention, x, Reads::kEveryToken);
}

Value attention_from(Pass& pass, const SelfAttention& attention, Value queries, Value x) {
  const Value q = pass.linear({.name = "linear_q", .in = queries, .weights = {attention.query}});
  const auto [k, v] =
      pass.linear({.name = "linear_kv", .in = x, .weights = {attention.key, attention.value}}).split<2>();
  return attend(pass, attention.op, q, k, v);
}

Encoder post_norm_encoder(Pass& pass, Value x, const std::vector<Layer>& layers) {
  for (const Layer& layer : all_but_last(layers)) x = post_norm_layer(pass, layer, x, Reads::kEveryToken);
  return [&pass, x, last = layers.back()](Reads reads) { return post_norm_layer(pass, last, x, reads); };
}

Encoder pre_norm_encoder(Pass& pass, Value x, const std::vector<Layer>& layers,
                         const NormWeights& final_norm) {
  for (const Layer& layer : all_but_last(layers)) x = pre_norm_layer(pass, layer, x, Reads::kEveryToken);
  return [&pass, x, last = layers.back(), final_norm](Reads reads) {
    return pass.norm({.in = pre_norm_layer(pass, last, x, reads), .weights = final_norm});
  };
}

Value pre_norm_feed_forward(Pass& pass, const Layer& layer, Value x) {
  return pass.feed_forward({.in = pass.norm({.in = x, .weights = layer.feed_forward_norm}),
                            .gate = layer.gate,
                            .up = layer.up,
                            .down = layer.down,
                            .activation = layer.activation,
                            .residual = x});
}

Value rows_read(Pass& pass, Value x, Reads reads) {
  if (reads == Reads::kEveryToken) return x;
  return pass.pool({.in = x, .pooling = reads == Reads::kFirstToken ? Pooling::kFirst : Pooling::kLast});
}

}  // namespace fuseline
