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

// The first two are those of `Modality`. Then come the two of a `Generator`, and of an `Autoencoder`.
enum class PassKind : uint8_t { kText, kImage, kSource, kStep, kEncodeImage, kDecodeLatents };
inline constexpr size_t kPassKinds = static_cast<size_t>(PassKind::kDecodeLatents) + 1;

// Null if the model lacks it.
const Pass* find_pass(const Model& model, PassKind kind);

// One of a model's passes, with its queue.
struct LoadedPass {
  PassKind kind = PassKind::kText;
  std::vector<Value> outputs;  // For their shapes.
  Amount budget;               // What the scheduler fills a batch to.
  Capacity capacity;           // Holds the budget, and also the largest single input.
  QueueId queue = 0;
  std::vector<std::unique_ptr<Program>> programs;  // One an executor.

  std::optional<Resize> resize;      // For images.
  int64_t largest_staged_image = 0;  // Bytes. A larger image is resized on the host.

  bool generates() const { return kind == PassKind::kSource || kind == PassKind::kStep; }
  // One a batch, of any size.
  bool takes_pictures() const { return kind == PassKind::kEncodeImage || kind == PassKind::kDecodeLatents; }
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
              const DeviceInfo& device, bool on_host);

  // The model must have what each asks for.
  const TextReader& reader() const { return *text_reader; }
  const LoadedPass& pass(Modality modality) const { return *passes[static_cast<size_t>(modality)]; }
  const LoadedPass& pass(PassKind kind) const { return *passes[static_cast<size_t>(kind)]; }

  // The one that takes images.
  PassKind image_pass() const { return autoencoder ? PassKind::kEncodeImage : PassKind::kImage; }

  // Leaves the embedder.
  void drop_generation();

  ModelInfo info;
  ModelId id = 0;
  int sparse_logarithms = 1;
  int64_t max_input_chars = 0;
  std::unique_ptr<TextReader> text_reader;
  std::vector<int32_t> end_ids;            // A generation ends with any of these.
  std::optional<Autoencoder> autoencoder;  // Without its passes.
  CacheShape cache_shape;
  std::vector<std::unique_ptr<KvCache>> caches;                // One an executor. They outlive the programs.
  std::array<std::unique_ptr<LoadedPass>, kPassKinds> passes;  // Null for a kind that the model lacks.
};

// The part of that which needs no model. Throws kInvalidArgument, kNotFound or kUnsupported.
void check_options(const ModelOptions& options, const DeviceInfo& device);

}  // namespace fuseline
