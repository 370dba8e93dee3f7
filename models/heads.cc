#include "models/heads.h"

#include "models/labels.h"

namespace fuseline {

Value classifier(Draft& draft, Value x, const std::string& module, bool bias) {
  const auto labels = static_cast<int>(read_labels(draft.config).size());
  return draft.pass.linear({.name = "linear_classifier",
                            .in = x,
                            .weights = {draft.weights.linear(module, labels, x.columns, bias)}});
}

Value plain_token_head(Draft& draft, const Encoder& encoder) {
  return classifier(draft, encoder(Reads::kEveryToken));
}

Value first_token_head(Draft& draft, const Encoder& encoder, const std::string& dense, Activation activation,
                       const std::string& output) {
  const Value first = encoder(Reads::kFirstToken);
  const Value pooled =
      draft.pass.linear({.name = "linear_pooler",
                         .in = first,
                         .weights = {draft.weights.linear(dense, first.columns, first.columns)},
                         .activation = activation});
  return classifier(draft, pooled, output);
}

Value MaskedWordHead::transform(Pass& pass, Value x) const {
  return pass.linear(
      {.name = "linear_transform", .in = x, .weights = {dense}, .activation = activation, .norm = norm});
}

Value MaskedWordHead::logits(Pass& pass, Value x) const {
  return pass.linear({.name = "linear_vocabulary", .in = transform(pass, x), .weights = {decoder}});
}

LinearWeights read_decoder(Draft& draft, const std::string& module, const std::string& words,
                           const std::string& shared_bias, int hidden) {
  const int vocabulary = draft.rules.tables.vocabulary;
  const bool tied = draft.config["tie_word_embeddings"].flag_or(true);
  const std::string matrix = module + ".weight";
  return {.matrix = draft.weights.tied(matrix, tied ? words : matrix, {vocabulary, hidden}),
          .bias = shared_bias.empty() ? Tensor{}
                                      : draft.weights.tied(module + ".bias", shared_bias, {vocabulary})};
}

}  // namespace fuseline
