// DistilBERT: BERT without token types, under other names.
#include "models/bert.h"
#include "models/heads.h"

namespace fuseline {
namespace {

Shape distilbert_shape(const Config& config) {
  return Shape::from(config, {.layers = 6},
                     {.layers = "n_layers",
                      .hidden = "dim",
                      .heads = "n_heads",
                      .intermediate = "hidden_dim",
                      .activation = "activation",
                      .epsilon = ""});
}

// `sinusoidal_pos_embds` only says how the stored table of positions was first filled.
Encoder distilbert_encoder(Draft& draft) {
  const Shape shape = distilbert_shape(draft.config);
  const LayerNames names = {.layers = "transformer.layer.",
                            .attention_norm = "sa_layer_norm",
                            .query = "attention.q_lin",
                            .key = "attention.k_lin",
                            .value = "attention.v_lin",
                            .out = "attention.out_lin",
                            .feed_forward_norm = "output_layer_norm",
                            .up = "ffn.lin1",
                            .down = "ffn.lin2"};
  const Value x = draft.embed(bert_embeddings(draft, shape, 30522));
  return post_norm_encoder(draft.pass, x, read_layers(draft.weights, shape, names));
}

Value distilbert_sequence_head(Draft& draft, const Encoder& encoder) {
  return first_token_head(draft, encoder, "pre_classifier", Activation::kRelu, "classifier");
}

Value distilbert_masked_word_head(Draft& draft, const Encoder& encoder) {
  const Shape shape = distilbert_shape(draft.config);
  const MaskedWordHead head = {
      .dense = draft.weights.linear("vocab_transform", shape.hidden, shape.hidden),
      .activation = shape.activation,
      .norm = shape.norm(draft.weights, "vocab_layer_norm"),
      .decoder = read_decoder(draft, "vocab_projector", kBertWords, "vocab_projector.bias", shape.hidden)};
  return head.logits(draft.pass, encoder(Reads::kEveryToken));
}

}  // namespace

Family distilbert_family() {
  return {.model_types = {"distilbert"},
          .class_stems = {"DistilBert"},
          .tensor_prefix = "distilbert.",
          .layer_prefixes = {"embeddings.", "transformer."},
          .text_encoder = distilbert_encoder,
          .sequence_head = distilbert_sequence_head,
          .token_head = plain_token_head,
          .masked_word_head = distilbert_masked_word_head};
}

}  // namespace fuseline
