// What sentence-transformers puts around an encoder: modules.json and the files that it leads to.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/encoder.h"

namespace fuseline {

// The defaults are what sentence-transformers makes of a folder without modules.json.
struct SentenceModules {
  std::filesystem::path encoder_folder;  // Holds config.json, the weights and the tokenizer.
  bool declares_embedder = false;        // Then the encoder's own head, if it has one, is not used.
  std::optional<int> max_tokens;
  bool lower_case = false;

  Pooling pooling = Pooling::kMean;
  bool pools_prompt = true;
  std::vector<std::filesystem::path> dense_folders;
  bool normalizes = false;

  std::map<std::string, std::string, std::less<>> prompts;
  std::string default_prompt_name;

  // Throws kUnsupported for any chain but Transformer, Pooling, Dense modules and Normalize, in that order.
  static SentenceModules read(const std::filesystem::path& folder);

  Reads reads() const { return pooling == Pooling::kFirst ? Reads::kFirstToken : Reads::kEveryToken; }

  // From the encoder's last hidden state to [sequences, width]. Each sequence says whether it is normalised.
  Value embedding(Pass& pass, Value hidden) const;
};

// As sentence-transformers spells it.
std::string_view pooling_name(Pooling pooling);

}  // namespace fuseline
