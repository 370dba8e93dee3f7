// What sentence-transformers puts around an encoder: modules.json and the files that it leads to.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/include/pool.h"
#include "models/config.h"

namespace fuseline {

// What follows the last hidden state. See `Family`.
enum class Head : uint8_t { kNone, kSequence, kToken, kMaskedWord, kNextWord };

// A module that works on the pooled vector.
struct VectorModule {
  enum class Kind : uint8_t { kDense, kLayerNorm };

  Kind kind = Kind::kDense;
  std::filesystem::path folder;
};

// The defaults are those of a folder without modules.json.
struct SentenceModules {
  std::filesystem::path encoder_folder;  // Holds config.json, the weights and the tokenizer.
  std::optional<Head> head;              // If set, it overrides the class that saved the checkpoint.
  std::optional<int> max_tokens;
  bool lower_case = false;
  Config messages;  // Present if inputs go through the chat template.

  // After no head.
  std::vector<Pooling> poolings;  // Empty leaves it to the family.
  bool pools_prompt = true;
  std::vector<VectorModule> vector_modules;
  bool normalizes = false;
  bool scores = false;  // The last vector is a cross-encoder's logits.
  std::optional<int> dimensions;

  int sparse_logarithms = 1;  // After Head::kMaskedWord.
  Config logit_score;         // After Head::kNextWord: the settings of LogitScore.

  std::map<std::string, std::string, std::less<>> prompts;
  std::string default_prompt_name;

  // Reads the folder of a SentenceTransformer, a CrossEncoder or a SparseEncoder. Throws kUnsupported for a
  // module or a setting that would change results and is not honoured.
  static SentenceModules read(const std::filesystem::path& folder);
};

// "Pooling" for any of the packages below `package` that the class has lived in. Empty for a class from
// elsewhere.
std::string class_of(const Config& type, std::string_view package);

}  // namespace fuseline
