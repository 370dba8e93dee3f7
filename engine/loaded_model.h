// A model that is ready on every device. Immutable once the engine has started.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "engine/info.h"
#include "engine/options.h"
#include "models/model.h"
#include "preprocess/tokenizer.h"

namespace fuseline {

// The outputs of a pass, by their place in it.
inline constexpr size_t kMainOutput = 0;
inline constexpr size_t kTokenVectors = 1;  // Optional, and an embedder's alone.

// One of a model's passes, with its queue.
struct LoadedPass {
  std::vector<Value> outputs;  // For their shapes.
  Amount budget;               // What the scheduler fills a batch to.
  Capacity capacity;           // Holds the budget, and also the largest single input.
  QueueId queue = 0;
  std::vector<std::unique_ptr<Program>> programs;  // One an executor.

  std::optional<Resize> resize;      // For images.
  int64_t largest_staged_image = 0;  // Bytes. A larger image is resized on the host.
};

// What turns a model's texts into ids.
struct TextReader {
  Tokenizer tokenizer;
  TextRules rules;
  std::vector<int32_t> template_ids;  // What the tokenizer makes of no text: [CLS] and [SEP].
  Encoding pair_prefix;               // Of `rules.pair_template`, with details.
  Encoding pair_suffix;
};

struct LoadedModel {
  // Settles the precision, the limits and the size of a batch. Throws for options that do not fit the model.
  LoadedModel(const ModelSource& source, const ModelOptions& options, const Model& model,
              const DeviceInfo& device);

  // Each needs `info.takes_text` or `info.takes_images`.
  const TextReader& reader() const { return *text_reader; }
  const LoadedPass& pass(Modality modality) const { return *passes[static_cast<size_t>(modality)]; }

  ModelInfo info;
  ModelId id = 0;
  int sparse_logarithms = 1;
  int64_t max_input_chars = 0;
  std::unique_ptr<TextReader> text_reader;
  std::array<std::unique_ptr<LoadedPass>, 2> passes;  // By modality; null for one that the model lacks.
};

// The part of that which needs no model. Throws kInvalidArgument, kNotFound or kUnsupported.
void check_options(const ModelOptions& options, const DeviceInfo& device);

}  // namespace fuseline
