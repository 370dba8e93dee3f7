// Text to token ids and back, equal in ids and offsets to Hugging Face's tokenizers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fuseline {

// The end of a long text that is dropped.
enum class TruncationSide : uint8_t { kRight, kLeft };

struct EncodeOptions {
  // The most tokens to return, special tokens included. A longer input is cut, and a pair loses tokens from
  // its longer text first. Little is tokenised beyond the part that is kept, unless both texts are too long.
  size_t max_tokens = std::numeric_limits<size_t>::max();
  TruncationSide side = TruncationSide::kRight;
  // Read a cut input to its end, to fill `Encoding::full_length`: for a caller that refuses long inputs.
  bool count_all = false;
  bool add_special_tokens = true;
  // Fill `Encoding::details`.
  bool details = false;
};

struct TokenDetail {
  std::string_view text;  // As the vocabulary spells it ("##ing"). Lives as long as the tokenizer.
  uint32_t begin = 0;     // Byte offsets in the text that the token came from; both 0 if `special`.
  uint32_t end = 0;
  bool special = false;  // Put in by the template, as [CLS] is, rather than read from the text.
  // Which word of its text the token is part of, as `word_ids()` counts them; -1 if `special`. A text that is
  // cut on the left is counted from the first word that is kept.
  int32_t word = -1;
};

struct Encoding {
  std::vector<int32_t> ids;
  std::vector<int32_t> type_ids;     // One a token.
  std::vector<TokenDetail> details;  // One a token, if asked for.
  bool truncated = false;
  // The number of tokens before the cut, special tokens included. 0 if cut without `count_all`.
  size_t full_length = 0;
};

// The tokens that the settings give a role. Each is absent if they name none.
struct SpecialIds {
  std::optional<int32_t> start;  // bos_token, or else cls_token.
  std::optional<int32_t> end;    // eos_token, or else sep_token.
  std::optional<int32_t> pad;
  std::optional<int32_t> unknown;
  std::optional<int32_t> mask;
};

// Immutable once loaded: copies are cheap and share their tables, and any number of threads may encode.
class Tokenizer {
 public:
  // Builds what AutoTokenizer does: the class that the folder names or its model type implies, with the
  // vocabulary of tokenizer.json, or else of vocab.txt, vocab.json and merges.txt, or a SentencePiece model.
  // `lower_case` is `do_lower_case` of sentence_bert_config.json. Throws kNotFound, kDataLoss or
  // kUnsupported, naming the file and the part.
  static Tokenizer from_folder(const std::filesystem::path& folder, bool lower_case = false);

  // The contents of a tokenizer.json alone. Its padding and truncation settings are never applied.
  static Tokenizer from_json(std::string_view json);

  // Throw kInvalidArgument if a text is not UTF-8 (with the byte position), if a single word that must be
  // read is over 8 MiB, or if `max_tokens` is less than the special tokens need. Time is linear in the text,
  // but for a logarithm in the length of a word under BPE.
  Encoding encode(std::string_view text, const EncodeOptions& options = {}) const;
  Encoding encode_pair(std::string_view first, std::string_view second,
                       const EncodeOptions& options = {}) const;

  // The text that the ids spell, as valid UTF-8: bytes that form no character become U+FFFD. An id that no
  // token has is left out, as a model may have more rows than its tokenizer has tokens.
  std::string decode(std::span<const int32_t> ids, bool skip_special_tokens) const;
  // The same from spellings, with no final clean-up of spaces: transformers' `convert_tokens_to_string`.
  std::string join(std::span<const std::string_view> spellings) const;

  // How the vocabulary spells a token ("##ing", "Ġthe"), or empty if none has the id. Lives as long as the
  // tokenizer.
  std::string_view token_text(int32_t id) const;
  // The id of the token with exactly that spelling.
  std::optional<int32_t> token_id(std::string_view spelling) const;
  const SpecialIds& special_ids() const;
  // Whether it is an added token that is marked special, with a role or without.
  bool is_special(int32_t id) const;

  // Whether transformers hands `Encoding::type_ids` to the model. If not, the model sees type 0 throughout.
  bool uses_type_ids() const;
  // Whether a token that goes on with a word is spelt with a prefix, as in WordPiece's "##ing".
  bool marks_subwords() const;

  // One more than the largest id, added tokens included.
  int32_t vocabulary_size() const;
  // How many tokens the template adds to one text, or to a pair.
  size_t special_token_count(bool pair = false) const;

  // From tokenizer_config.json. The length is absent where the file sets none, or a huge placeholder.
  std::optional<size_t> model_max_length() const;
  TruncationSide truncation_side() const;

  struct Parts;

 private:
  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace fuseline
