// The stage that splits normalised text into the words that the model sees.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "preprocess/text/chunk.h"
#include "preprocess/text/pattern.h"

namespace fuseline::tokenize {

// What a pre-tokenizer makes of any text in which two characters meet.
enum class Boundary : uint8_t {
  kBetweenWords,
  kInsideWord,
  kUnknown,  // It depends on the rest of the text, which therefore cannot be cut there.
};

class PreTokenizer {
 public:
  virtual ~PreTokenizer() = default;

  // Replaces each piece that has no id by its words, and may rewrite their text.
  virtual void split(Chunk& chunk) const = 0;

  // Inside a word, it also rewrites `seam` as it would the text.
  virtual Boundary boundary(Seam& seam) const = 0;
};

using PreTokenizerPtr = std::shared_ptr<const PreTokenizer>;
// Each splits the words of the one before.
using PreTokenizers = std::vector<PreTokenizerPtr>;

// Splits at white space, and makes each punctuation mark a word.
PreTokenizerPtr bert_pre_tokenizer();
// Splits at white space, and between word characters and others.
PreTokenizerPtr whitespace_pre_tokenizer();
// Splits at white space alone.
PreTokenizerPtr whitespace_split_pre_tokenizer();

enum class Prefix : uint8_t { kAlways, kFirst /* Only at the very start of the text. */, kNever };

struct MetaspaceOptions {
  char32_t marker = U'▁';
  Prefix prefix = Prefix::kAlways;  // Which pieces get a marker in front, if they lack one.
  bool split = true;                // Each marker starts a word.
};

// Turns each space into the marker.
PreTokenizerPtr metaspace_pre_tokenizer(const MetaspaceOptions& options);

// What becomes of each match.
enum class SplitBehavior : uint8_t { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

// With `invert`, the text between the matches counts as the matches.
PreTokenizerPtr split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert = false);

// The expressions whose boundaries are known, so that a text split by one of them can be read in chunks.
inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kClipWords =
    R"(<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+)";

struct ByteLevelOptions {
  bool prefix_space = false;  // Before each piece that lacks one.
  bool split = true;          // By `kGpt2Words`.
};

// Spells each byte as a visible character.
PreTokenizers byte_level_pre_tokenizers(const ByteLevelOptions& options);

}  // namespace fuseline::tokenize
