// RoBERTa, CamemBERT and XLM-R: BERT with positions that start after the padding id, and other heads.
#include <utility>

#include "models/bert.h"
#include "models/heads.h"

namespace fuseline {
namespace {

Encoder roberta_encoder(Draft& draft) {
  const Config& config = draft.config;
  const Shape shape = Shape::from(config, {});
  Embed embeddings =
      bert_embeddings(draft, shape, config["model_type"].string() == "roberta" ? 50265 : 30522);
  const Config padding = config["pad_token_id"];
  embeddings.padding_id =
      padding ? static_cast<int32_t>(padding.integer(0, embeddings.positions.rows - 2)) : 1;
  return bert_encoder_over(draft, shape, std::move(embeddings));
}

}  // namespace

Value roberta_sequence_head(Draft& draft, const Encoder& encoder) {
  return first_token_head(draft, encoder, "classifier.dense", Activation::kTanh, "classifier.out_proj");
}

Value roberta_masked_word_head(Draft& draft, const Encoder& encoder) {
  const Shape shape = Shape::from(draft.config, {});
  const MaskedWordHead head = {
      .dense = draft.weights.linear("lm_head.dense", shape.hidden, shape.hidden),
      .activation = Activation::kGelu,
      .norm = shape.norm(draft.weights, "lm_head.layer_norm"),
      .decoder = read_decoder(draft, "lm_head.decoder", kBertWords, "lm_head.bias", shape.hidden)};
  return head.logits(draft.pass, encoder(Reads::kEveryToken));
}

Family roberta_family() {
  return {.model_types = {"roberta", "camembert", "xlm-roberta"},
          .class_stems = {"Roberta", "Camembert", "XLMRoberta"},
          .tensor_prefix = "roberta.",
          .layer_prefixes = {"embeddings.", "encoder."},
          .text_encoder = roberta_encoder,
          .sequence_head = roberta_sequence_head,
          .token_head = plain_token_head,
          .masked_word_head = roberta_masked_word_head};
}

}  // namespace fuseline
