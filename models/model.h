// From a model's folder to its passes, and to all that its files say about its inputs and outputs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "kernels/include/pass.h"
#include "models/autoencoder.h"
#include "models/generator.h"
#include "models/labels.h"
#include "models/task.h"
#include "models/text_rules.h"

namespace fuseline {

// In both passes the first output is `Model::output`. An embedder's pass may have a second, optional one: the
// last hidden state, [tokens, hidden], before any pooling, Dense module or normalisation.
struct TextPass {
  Pass pass;
  TextRules rules;
};

struct ImagePass {
  Pass pass;
  Resize resize;  // Its first op.
};

// Its tensors keep the checkpoint mapped, so drop it once its passes are prepared.
struct Model {
  std::string architecture;  // `model_type` of config.json, or the name of diffusers' class.
  Output output = Output::kVector;
  // The type whose range its activations may need, for `choose_precision`: that of its weights, but bf16 for
  // the families that overflow fp16.
  DType range = DType::kF32;

  // One or both, but neither with `autoencoder`. CLIP and SigLIP have both, and their vectors lie in one
  // space.
  std::optional<TextPass> text;
  std::optional<ImagePass> image;
  // For a T5 with its decoder. It embeds too, and `text` has the rules for the input of both.
  std::optional<Generator> generator;
  std::optional<Autoencoder> autoencoder;

  // For vectors.
  std::string pooling;            // As sentence-transformers names it: "mean", "cls+max", "splade"...
  bool normalizes = false;        // Unless a call says otherwise.
  std::optional<int> dimensions;  // Vectors are cut to this width, unless a call says otherwise.
  int sparse_logarithms = 1;      // How often SPLADE takes log(1 + x).

  // For logits.
  std::vector<std::string> labels;
  Scoring scoring = Scoring::kRaw;

  // Its main task comes first. A text classifier with one label also reranks.
  std::vector<Task> tasks() const;
  // A token's weight in a sparse vector, which leaves out the zeros.
  static float sparse_weight(float logit, int logarithms);
};

struct ReadOptions {
  // Makes the model an embedder with this pooling, whatever its files say: a mode of sentence-transformers,
  // or "splade" for a checkpoint with a masked-language head. Empty follows the files.
  std::string pooling;
};

// Reads headers and configs, and maps the weights, touching few. Throws kNotFound for a missing file,
// kDataLoss for a damaged or inconsistent one, and kUnsupported; each message names the file and the value.
Model read_model(const std::filesystem::path& folder, const ReadOptions& options = {});

}  // namespace fuseline
