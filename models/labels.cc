#include "models/labels.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"

namespace fuseline {

std::vector<std::string> read_labels(const Config& config) {
  const Config names = config["id2label"];
  const size_t count = names ? names.members().size() : config["num_labels"].size_or(2);
  if (count == 0) names.invalid("one label or more");

  std::vector<std::string> labels;
  labels.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const Config name = names[std::to_string(i)];
    if (name.is_number()) {
      labels.push_back(text("{}", name.number()));  // A data set's classes, saved as they came.
    } else {
      labels.push_back(names ? name.string() : text("LABEL_{}", i));
    }
  }
  return labels;
}

Scoring read_scoring(const Config& config, size_t labels) {
  const std::string problem = config["problem_type"].string_or("single_label_classification");
  if (problem == "regression") return Scoring::kRaw;
  if (problem == "multi_label_classification") return Scoring::kSigmoid;
  if (problem != "single_label_classification") {
    config["problem_type"].unsupported(
        "single_label_classification, multi_label_classification and regression");
  }
  return labels == 1 ? Scoring::kSigmoid : Scoring::kSoftmax;
}

void apply_scoring(Scoring scoring, std::span<float> logits) {
  if (scoring == Scoring::kSigmoid) {
    for (float& value : logits) value = 1 / (1 + std::exp(-value));
  } else if (scoring == Scoring::kSoftmax) {
    const float largest = std::ranges::max(logits);
    double sum = 0;
    for (float& value : logits) {
      value = std::exp(value - largest);
      sum += value;
    }
    for (float& value : logits) value = static_cast<float>(value / sum);
  }
}

}  // namespace fuseline
