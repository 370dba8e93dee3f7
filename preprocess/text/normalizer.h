// The stage that rewrites characters before the text is split into words.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "preprocess/text/chunk.h"
#include "preprocess/text/pattern.h"

namespace fuseline::tokenize {

class Normalizer {
 public:
  virtual ~Normalizer() = default;

  // Rewrites `chunk.text`.
  virtual void apply(Chunk& chunk) const = 0;

  // Whether any text may be cut between these characters, and each side be normalised alone.
  virtual bool can_cut(Seam seam) const = 0;

  // Whether, in a text that starts with this character, origins are right only if it is never cut.
  virtual bool shifts_origins_after(char32_t /*first*/) const { return false; }
};

using NormalizerPtr = std::shared_ptr<const Normalizer>;
// Applied in order.
using Normalizers = std::vector<NormalizerPtr>;

// Steps that look at one character at a time.

struct BertNormalizerOptions {
  bool clean_text = true;  // Delete control characters, and turn all white space into spaces.
  bool isolate_ideographs = true;
  bool strip_accents = true;
  bool lower_case = true;
};

NormalizerPtr bert_normalizer(const BertNormalizerOptions& options);
// A final sigma gets no special form. Every call gives the same object.
NormalizerPtr lower_case_normalizer();
NormalizerPtr nfd_normalizer();
NormalizerPtr strip_accents_normalizer();

// Steps that look at neighbours too.

NormalizerPtr nfc_normalizer();
NormalizerPtr replace_normalizer(Pattern pattern, std::string replacement);

struct StripOptions {
  bool left = false;
  bool right = false;
};

// Deletes white space at the ends.
NormalizerPtr strip_normalizer(const StripOptions& options);
// Turns a capital sigma that ends a word into ς, as Python's `str.lower` does.
NormalizerPtr final_sigma_normalizer();

// Two libraries read SentencePiece's models, and they differ in small ways.
enum class Dialect : uint8_t { kTokenizers, kSentencePiece };

// SentencePiece's precompiled character map, usually NFKC and a few rules more. An empty one has no step.
// Throws kDataLoss if it is damaged.
Normalizers char_map_normalizers(std::string_view map, Dialect dialect);

}  // namespace fuseline::tokenize
