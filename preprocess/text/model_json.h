// The "model" of tokenizer.json, and the tables in it.
#pragma once

#include <string_view>
#include <vector>

#include "preprocess/text/json.h"
#include "preprocess/text/model.h"

namespace fuseline::tokenize {

ModelPtr read_model(const Json& part);

// From {"spelling": id, …}.
Vocabulary read_vocabulary(const Json& ids);
// From [["spelling", score], …].
std::vector<ScoredPiece> read_scored_pieces(const Json& list);
// From "left right". These point into what they were read from.
Merge read_merge(std::string_view line);
// From ["left right", …] or [["left", "right"], …].
std::vector<Merge> read_merges(const Json& list);

}  // namespace fuseline::tokenize
