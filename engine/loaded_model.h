// A model that is ready on every device. Immutable once the engine has started.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/info.h"
#include "engine/options.h"
#include "models/model.h"
#include "preprocess/tokenizer.h"

namespace fuseline {

struct LoadedModel {
  // Settles the precision, the limits and the size of a batch. Throws for options that do not fit the model.
  LoadedModel(const ModelSource& source, const ModelOptions& options, const Model& model,
              const DeviceInfo& device);

  ModelInfo info;
  Scoring scoring = Scoring::kRaw;

  std::optional<Tokenizer> tokenizer;
  TokenTables tables;
  std::vector<int32_t> template_ids;  // What the tokenizer makes of no text: [CLS] and [SEP].
  bool pools_prompt = true;

  std::optional<Resize> resize;
  int64_t largest_staged_image = 0;  // Bytes. A larger image is resized on the host.

  Amount budget;      // What the scheduler fills a batch to.
  Capacity capacity;  // Holds the budget, and also the largest single input.
  ModelId id = 0;
  QueueId queue = 0;
  std::vector<std::unique_ptr<Program>> programs;  // One an executor.
};

// The part of that which needs no model. Throws kInvalidArgument or kUnsupported.
void check_options(const ModelOptions& options, const DeviceInfo& device);

}  // namespace fuseline
