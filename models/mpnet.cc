// MPNet: RoBERTa without token types, whose attention also has a bias by distance.
#include <utility>

#include "models/bert.h"
#include "models/heads.h"
#include "models/positions.h"

namespace fuseline {
namespace {

Encoder mpnet_encoder(Draft& draft) {
  // Transformers uses these three whatever the config says.
  constexpr int kPaddingId = 1;
  constexpr int kBuckets = 32;
  constexpr int kMaxDistance = 128;

  const Shape shape = Shape::from(draft.config, {});
  const Config stored = draft.config["relative_attention_num_buckets"];
  const int64_t rows = stored ? stored.integer(kBuckets, 1 << 14) : kBuckets;
  const Tensor bias =
      bias_by_distance(draft.weights.tensor("encoder.relative_attention_bias.weight", {rows, shape.heads}),
                       kBuckets, kMaxDistance);

  std::vector<Layer> layers = read_layers(draft.weights, shape,
                                          {.layers = "encoder.layer.",
                                           .attention_norm = "attention.LayerNorm",
                                           .query = "attention.attn.q",
                                           .key = "attention.attn.k",
                                           .value = "attention.attn.v",
                                           .out = "attention.attn.o",
                                           .feed_forward_norm = "output.LayerNorm",
                                           .up = "intermediate.dense",
                                           .down = "output.dense"});
  for (Layer& layer : layers) layer.attention.op.bias = bias;

  Embed embeddings = bert_embeddings(draft, shape, 30527);
  embeddings.padding_id = kPaddingId;
  return post_norm_encoder(draft.pass, draft.embed(std::move(embeddings)), layers);
}

}  // namespace

Family mpnet_family() {
  return {.model_types = {"mpnet"},
          .class_stems = {"MPNet"},
          .tensor_prefix = "mpnet.",
          .layer_prefixes = {"embeddings.", "encoder."},
          .text_encoder = mpnet_encoder,
          .sequence_head = roberta_sequence_head,
          .token_head = plain_token_head,
          .masked_word_head = roberta_masked_word_head};
}

}  // namespace fuseline
