#include <algorithm>
#include <utility>

#include "base/status.h"
#include "models/family.h"

namespace fuseline {

Value Draft::embed(Embed op, int positions) {
  const auto reserved = op.padding_id ? *op.padding_id + 1 : 0;
  rules.tables = {.vocabulary = static_cast<int>(op.words.rows),
                  .positions = op.positions ? static_cast<int>(op.positions.rows) - reserved
                                            : config["max_position_embeddings"].size_or(positions),
                  .token_types = static_cast<int>(op.types.rows)};
  return pass.embed(std::move(op));
}

Family family_of(const Config& config) {
  const std::string wanted = config["model_type"].string();
  std::string known;
  for (const auto make :
       {bert_family, clip_family, dinov2_family, distilbert_family, gemma3_family, modernbert_family,
        mpnet_family, qwen3_family, roberta_family, siglip_family, t5_family, vit_family}) {
    Family family = make();
    if (std::ranges::find(family.model_types, wanted) != family.model_types.end()) return family;
    for (const std::string_view type : family.model_types)
      known += text("{}{}", known.empty() ? "" : ", ", type);
  }
  config["model_type"].unsupported(known);
}

}  // namespace fuseline
