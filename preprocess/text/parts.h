// Everything that a loaded tokenizer holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "preprocess/text/pipeline.h"
#include "preprocess/tokenizer.h"

namespace fuseline {
namespace tokenize {

// One place in a post-processor's template: a text, or a special token.
struct Slot {
  enum Kind : uint8_t { kFirstText, kSecondText, kSpecial };

  Kind kind = kSpecial;
  int32_t type_id = 0;
  int32_t id = 0;  // This and `spelling` are for kSpecial alone.
  std::string spelling;
};

using Template = std::vector<Slot>;

struct Templates {
  Template single;
  Template pair;
};

// [CLS] first [SEP], and for a pair then second [SEP] with type 1.
inline Templates bert_templates(const Slot& cls, const Slot& sep) {
  Slot second_sep = sep;
  second_sep.type_id = 1;
  return {.single = {cls, {Slot::kFirstText}, sep},
          .pair = {cls, {Slot::kFirstText}, sep, {Slot::kSecondText, 1}, second_sep}};
}

}  // namespace tokenize

struct Tokenizer::Parts {
  tokenize::Pipeline pipeline;
  tokenize::Templates templates;
  SpecialIds special_ids;
  bool uses_type_ids = false;
  bool marks_subwords = false;
  std::optional<size_t> model_max_length;
  TruncationSide truncation_side = TruncationSide::kRight;
};

}  // namespace fuseline
