#include "engine/entities.h"

#include <algorithm>
#include <cmath>

namespace fuseline {
namespace {

// Turns byte offsets into counts of code points, at the cost of the distance from the last one.
class CodePointCounter {
 public:
  explicit CodePointCounter(std::string_view text) : text_(text) {}

  uint32_t before(uint32_t byte) {
    for (; byte_ < byte; ++byte_) count_ += leads(byte_);
    while (byte_ > byte) count_ -= leads(--byte_);  // Tokens that split a character overlap.
    return count_;
  }

 private:
  uint32_t leads(uint32_t byte) const { return (static_cast<uint8_t>(text_[byte]) & 0xC0) != 0x80 ? 1 : 0; }

  std::string_view text_;
  uint32_t byte_ = 0;
  uint32_t count_ = 0;
};

// A token's span may leave out the space before it, or begin with it. The text's start counts as one.
bool touches_space(std::string_view text, uint32_t byte) {
  return byte == 0 || text.substr(byte - 1, 2).find_first_of(" \t\r\n") != std::string_view::npos;
}

struct Label {
  std::string_view name;  // "B-PER"
  float probability = 0;

  bool begins() const { return name.starts_with("B-"); }
  // What must be equal for words to join.
  std::string_view type() const { return name.substr(begins() || name.starts_with("I-") ? 2 : 0); }
  // An entity's name loses the prefix of any scheme, such as the "S-" of BIOES. Other hyphens are its own.
  std::string_view entity() const {
    const bool prefixed = name.find('-') == 1 && name.find_first_of("BIESLUM") == 0;
    return name.substr(prefixed ? 2 : 0);
  }
};

Label best_label(std::span<const float> logits, std::span<const std::string> labels) {
  const auto best = std::ranges::max_element(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - *best);
  return {.name = labels[best - logits.begin()], .probability = static_cast<float>(1 / sum)};
}

}  // namespace

std::vector<Word> find_words(std::string_view text, const Encoding& encoding, const Tokenizer& tokenizer) {
  const std::vector<TokenDetail>& tokens = encoding.details;
  const auto begins_word = [&](size_t i) {
    if (tokenizer.marks_subwords()) return tokens[i].word != tokens[i - 1].word;
    return encoding.ids[i] == tokenizer.special_ids().unknown || touches_space(text, tokens[i].begin);
  };
  std::vector<Word> words;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i].special) continue;
    if (words.empty() || begins_word(i)) words.push_back({static_cast<int>(i), {.begin = tokens[i].begin}});
    words.back().bytes.end = tokens[i].end;
  }
  CodePointCounter counter(text);
  for (Word& word : words)
    word.code_points = {counter.before(word.bytes.begin), counter.before(word.bytes.end)};
  return words;
}

std::vector<Entity> find_entities(std::span<const Word> words, std::span<const float> logits,
                                  std::span<const std::string> labels) {
  std::vector<Entity> entities;
  std::string_view type;  // Of the word before.
  float length = 0;       // Of the last entity, in words.
  for (const Word& word : words) {
    const Label label = best_label(logits.subspan(word.first_token * labels.size(), labels.size()), labels);
    if (entities.empty() || label.begins() || label.type() != type) {
      entities.push_back({.label = label.entity(), .bytes = word.bytes, .code_points = word.code_points});
      length = 0;
    }
    type = label.type();
    Entity& entity = entities.back();
    entity.bytes.end = word.bytes.end;
    entity.code_points.end = word.code_points.end;
    entity.score += (label.probability - entity.score) / ++length;
  }
  std::erase_if(entities, [](const Entity& entity) { return entity.label == "O"; });
  return entities;
}

}  // namespace fuseline
