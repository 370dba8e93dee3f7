// BERT: a post-norm encoder with learnt positions and token types.
#include "models/bert.h"

#include <utility>

#include "models/heads.h"

namespace fuseline {
namespace {

Encoder bert_encoder(Draft& draft) {
  const Shape shape = Shape::from(draft.config, {});
  return bert_encoder_over(draft, shape, bert_embeddings(draft, shape, 30522));
}

Value bert_sequence_head(Draft& draft, const Encoder& encoder) {
  return first_token_head(draft, encoder, "pooler.dense", Activation::kTanh, "classifier");
}

Value bert_masked_word_head(Draft& draft, const Encoder& encoder) {
  const Shape shape = Shape::from(draft.config, {});
  const MaskedWordHead head = {
      .dense = draft.weights.linear("cls.predictions.transform.dense", shape.hidden, shape.hidden),
      .activation = shape.activation,
      .norm = shape.norm(draft.weights, "cls.predictions.transform.LayerNorm"),
      .decoder =
          read_decoder(draft, "cls.predictions.decoder", kBertWords, "cls.predictions.bias", shape.hidden)};
  return head.logits(draft.pass, encoder(Reads::kEveryToken));
}

}  // namespace

Embed bert_embeddings(Draft& draft, const Shape& shape, int vocabulary) {
  const int positions = draft.config["max_position_embeddings"].size_or(512);
  return {
      .words =
          draft.weights.tensor(kBertWords, {draft.config["vocab_size"].size_or(vocabulary), shape.hidden}),
      .positions = draft.weights.tensor("embeddings.position_embeddings.weight", {positions, shape.hidden}),
      .norm = shape.norm(draft.weights, "embeddings.LayerNorm")};
}

Encoder bert_encoder_over(Draft& draft, const Shape& shape, Embed embeddings) {
  const Config& config = draft.config;
  config["position_embedding_type"].require_string("absolute");
  config["is_decoder"].require_flag(false);
  config["add_cross_attention"].require_flag(false);

  embeddings.types = draft.weights.tensor("embeddings.token_type_embeddings.weight",
                                          {config["type_vocab_size"].size_or(2), shape.hidden});
  const LayerNames names = {.layers = "encoder.layer.",
                            .attention_norm = "attention.output.LayerNorm",
                            .query = "attention.self.query",
                            .key = "attention.self.key",
                            .value = "attention.self.value",
                            .out = "attention.output.dense",
                            .feed_forward_norm = "output.LayerNorm",
                            .up = "intermediate.dense",
                            .down = "output.dense"};
  const Value x = draft.embed(std::move(embeddings));
  return post_norm_encoder(draft.pass, x, read_layers(draft.weights, shape, names));
}

Family bert_family() {
  return {.model_types = {"bert"},
          .class_stems = {"Bert"},
          .tensor_prefix = "bert.",
          .layer_prefixes = {"embeddings.", "encoder."},
          .text_encoder = bert_encoder,
          .sequence_head = bert_sequence_head,
          .token_head = plain_token_head,
          .masked_word_head = bert_masked_word_head};
}

}  // namespace fuseline
