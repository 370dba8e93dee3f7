// What a model needs of its text, beyond what its tokenizer does.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fuseline {

// The rows of a text model's embedding tables: ids and lengths must lie below these.
struct TokenTables {
  int vocabulary = 0;
  int positions = 0;    // The longest input that the model can take.
  int token_types = 0;  // 0 for a model that has none: type ids are then neither checked nor passed on.
};

// How a language model is asked whether a document answers a query. The input is the tokens of `prefix`, of
// `body(...)` and of `suffix`, each encoded without special tokens. Only the body is ever cut.
struct PairTemplate {
  std::string prefix;
  std::string suffix;
  std::string default_instruction;

  // Qwen3-Reranker's, which its model card gives.
  static PairTemplate yes_or_no();

  // The call's prompt, if it has one, is the instruction. A pair that the caller has put into the template
  // already is taken as written.
  std::string body(std::string_view prompt, std::string_view query, std::string_view document) const;
};

struct TextRules {
  std::filesystem::path tokenizer_folder;
  bool lower_case = false;
  TokenTables tables;
  // The length limit that the model's files set. Without one it is the tokenizer's. Neither may exceed
  // `tables.positions`.
  std::optional<int> max_tokens;

  std::map<std::string, std::string, std::less<>> prompts;
  std::string default_prompt_name;
  // If false, `Sequence::prompt_rows` must count the tokens of the prompt encoded alone, less a special token
  // at its end.
  bool pools_prompt = true;
  std::optional<PairTemplate> pair_template;  // For pairs. Single texts and token ids go in as they are.

  // SigLIP was trained on inputs filled to `tables.positions` with this id, and attends to the filling.
  std::optional<int32_t> padding_id;
  // CLIP reads its vector at the first token with this id, and nothing after it counts.
  std::optional<int32_t> end_id;
  bool ends_at_largest_id = false;  // The same, as older CLIP configs have it.
  // A causal classifier reads the last token that does not have this id.
  std::optional<int32_t> trailing_id;

  // Pads or cuts an input's ids as those four ask: the last step before a pass. `ids` is not empty. Such
  // models have no token types.
  void complete(std::vector<int32_t>& ids) const;
};

}  // namespace fuseline
