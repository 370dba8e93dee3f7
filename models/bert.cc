#include "models/bert.h"

#include <string_view>

#include "base/status.h"

namespace fuseline {
namespace {

struct BertLayer {
  AttentionWeights attention;
  LinearWeights out;
  NormWeights attention_norm;
  LinearWeights up;
  LinearWeights down;
  NormWeights output_norm;
  Activation activation;
};

BertLayer read_layer(const EncoderShape& shape, Weights& weights, int index) {
  const std::string layer = text("encoder.layer.{}.", index);
  const int hidden = shape.hidden;
  return {.attention = {.query = weights.linear(layer + "attention.self.query", hidden, hidden),
                        .key = weights.linear(layer + "attention.self.key", hidden, hidden),
                        .value = weights.linear(layer + "attention.self.value", hidden, hidden),
                        .heads = shape.heads},
          .out = weights.linear(layer + "attention.output.dense", hidden, hidden),
          .attention_norm = weights.norm(layer + "attention.output.LayerNorm", hidden, shape.epsilon),
          .up = weights.linear(layer + "intermediate.dense", shape.intermediate, hidden),
          .down = weights.linear(layer + "output.dense", hidden, shape.intermediate),
          .output_norm = weights.norm(layer + "output.LayerNorm", hidden, shape.epsilon),
          .activation = shape.activation};
}

// `tokens` is [tokens, hidden]. The result has the rows that `reads` names.
Value bert_layer(Pass& pass, const BertLayer& w, Value tokens, Reads reads) {
  const bool all = reads == Reads::kEveryToken;
  Value x = all ? tokens : pass.pool({.in = tokens, .pooling = Pooling::kFirst});
  const Value context =
      all ? self_attention(pass, w.attention, x) : attention_from(pass, w.attention, x, tokens);
  x = pass.linear(
      {.name = "linear_out", .in = context, .weights = {w.out}, .residual = x, .norm = w.attention_norm});
  return pass.feed_forward({.in = x,
                            .up = w.up,
                            .down = w.down,
                            .activation = w.activation,
                            .residual = x,
                            .norm = w.output_norm});
}

}  // namespace

BertShape BertShape::from(const Config& config) {
  config["position_embedding_type"].require_string("absolute");
  config["is_decoder"].require_flag(false);
  config["add_cross_attention"].require_flag(false);

  BertShape shape{.encoder = EncoderShape::from(config)};
  shape.vocabulary = config["vocab_size"].size_or(shape.vocabulary);
  shape.positions = config["max_position_embeddings"].size_or(shape.positions);
  shape.token_types = config["type_vocab_size"].size_or(shape.token_types);
  return shape;
}

std::string bert_tensor_name(std::string stored) {
  constexpr std::string_view kPrefix = "bert.";
  if (stored.starts_with(kPrefix)) stored.erase(0, kPrefix.size());
  return stored;
}

Value bert_encoder(Pass& pass, const BertShape& shape, Weights& weights, Reads reads) {
  const EncoderShape& encoder = shape.encoder;
  const int hidden = encoder.hidden;
  Value x = pass.embed(
      {.words = weights.tensor("embeddings.word_embeddings.weight", {shape.vocabulary, hidden}),
       .positions = weights.tensor("embeddings.position_embeddings.weight", {shape.positions, hidden}),
       .types = weights.tensor("embeddings.token_type_embeddings.weight", {shape.token_types, hidden}),
       .norm = weights.norm("embeddings.LayerNorm", hidden, encoder.epsilon)});
  for (int i = 0; i < encoder.layers; ++i) {
    x = bert_layer(pass, read_layer(encoder, weights, i), x,
                   i + 1 == encoder.layers ? reads : Reads::kEveryToken);
  }
  return x;
}

Value bert_classifier(Pass& pass, const BertShape& shape, Weights& weights, int labels) {
  const int hidden = shape.encoder.hidden;
  const Value first = bert_encoder(pass, shape, weights, Reads::kFirstToken);
  const Value pooled = pass.linear({.name = "linear_pooler",
                                    .in = first,
                                    .weights = {weights.linear("pooler.dense", hidden, hidden)},
                                    .activation = Activation::kTanh});
  return pass.linear(
      {.name = "linear_classifier", .in = pooled, .weights = {weights.linear("classifier", labels, hidden)}});
}

}  // namespace fuseline
