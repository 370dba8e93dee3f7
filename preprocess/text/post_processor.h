// The stage that puts special tokens around the texts.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fuseline::tokenize {

// One place in a template: a text, or a special token.
struct Slot {
  enum Kind : uint8_t { kFirstText, kSecondText, kSpecial };

  Kind kind = kSpecial;
  int32_t type_id = 0;
  int32_t id = 0;  // This and the rest are for kSpecial alone.
  std::string spelling;
  bool unless_repeated = false;  // Left out after a text that ends with the same token.
};

using Template = std::vector<Slot>;

// Whether a token's offsets leave out the spaces that it starts or ends with.
enum class Trim : uint8_t {
  kNever,
  kAlways,
  kExceptPrefix,  // But for one space at the start of the text, which may have been put there.
};

struct PostProcessor {
  Template single = {{Slot::kFirstText}};
  Template pair = {{Slot::kFirstText}, {Slot::kSecondText, 1}};
  Trim trim = Trim::kNever;
};

inline Trim trim_of(bool trim_offsets, bool prefix_space) {
  if (!trim_offsets) return Trim::kNever;
  return prefix_space ? Trim::kExceptPrefix : Trim::kAlways;
}

// [CLS] first [SEP], and for a pair then second [SEP] with type 1.
inline PostProcessor bert_post_processor(const Slot& cls, const Slot& sep) {
  Slot second_sep = sep;
  second_sep.type_id = 1;
  return {.single = {cls, {Slot::kFirstText}, sep},
          .pair = {cls, {Slot::kFirstText}, sep, {Slot::kSecondText, 1}, second_sep}};
}

// <s> first </s>, and for a pair then </s> second </s>, all with type 0.
inline PostProcessor roberta_post_processor(const Slot& start, const Slot& end, Trim trim) {
  return {.single = {start, {Slot::kFirstText}, end},
          .pair = {start, {Slot::kFirstText}, end, end, {Slot::kSecondText}, end},
          .trim = trim};
}

}  // namespace fuseline::tokenize
