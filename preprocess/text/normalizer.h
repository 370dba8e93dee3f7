// The stage that rewrites characters before the text is split into words.
#pragma once

#include <memory>
#include <vector>

#include "preprocess/text/aligned_text.h"

namespace fuseline::tokenize {

class Normalizer {
 public:
  virtual ~Normalizer() = default;

  // Rewrites `text`. `spare` is working space, so that a call need not allocate.
  virtual void apply(AlignedText& text, AlignedText& spare) const = 0;

  // Whether a text may be cut before any ASCII character that is kept, or any ideograph, and each side be
  // normalised alone.
  virtual bool is_local() const = 0;
};

using NormalizerPtr = std::unique_ptr<const Normalizer>;

struct BertNormalizerOptions {
  bool clean_text = true;  // Delete control characters, and turn all white space into spaces.
  bool isolate_ideographs = true;
  bool strip_accents = true;
  bool lower_case = true;
};

NormalizerPtr bert_normalizer(const BertNormalizerOptions& options);
NormalizerPtr lower_case_normalizer();
NormalizerPtr nfd_normalizer();
NormalizerPtr strip_accents_normalizer();
// With no steps, it changes nothing.
NormalizerPtr normalizer_sequence(std::vector<NormalizerPtr> steps);

}  // namespace fuseline::tokenize
