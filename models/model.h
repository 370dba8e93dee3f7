// From a model's folder to its pass, and to all that its files say about its inputs and outputs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "kernels/include/pass.h"
#include "models/labels.h"
#include "models/sentence_modules.h"
#include "models/task.h"

namespace fuseline {

// The rows of a text model's embedding tables: ids and lengths must lie below these.
struct TokenTables {
  int vocabulary = 0;
  int positions = 0;
  int token_types = 0;
};

struct Model {
  std::string architecture;  // `model_type` of config.json.
  Task task = Task::kEmbed;
  DType stored_type = DType::kF32;
  // Has one output, of a row a sequence. Its tensors keep the checkpoint mapped, so drop it once it is
  // prepared.
  Pass pass;

  SentenceModules modules;
  TokenTables tables;            // For text.
  std::optional<Resize> resize;  // For images.

  std::vector<std::string> labels;
  Scoring scoring = Scoring::kRaw;

  Modality modality() const { return resize ? Modality::kImage : Modality::kText; }
};

// Reads headers and configs, and maps the weights without touching them. Throws kNotFound for a missing file,
// kDataLoss for a damaged or inconsistent one, and kUnsupported; each message names the file and the value.
Model read_model(const std::filesystem::path& folder);

}  // namespace fuseline
