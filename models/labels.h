// A classifier's labels, and how its logits become scores.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "models/config.h"

namespace fuseline {

enum class Scoring : uint8_t { kSoftmax, kSigmoid, kRaw };

// From id2label, or "LABEL_0", "LABEL_1"... where config.json has none.
std::vector<std::string> read_labels(const Config& config);

// As the classification pipelines of transformers choose it, from problem_type and the number of labels.
Scoring read_scoring(const Config& config, size_t labels);

// Turns one input's finite logits into scores, in place.
void apply_scoring(Scoring scoring, std::span<float> logits);

}  // namespace fuseline
