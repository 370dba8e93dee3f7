#include "preprocess/text/pre_tokenizer.h"

#include <array>
#include <utility>

namespace fuseline::tokenize {
namespace {

// A word is one kAlone character, or a run of kLetter, or a run of kSymbol.
enum class Role : uint8_t { kDropped, kAlone, kLetter, kSymbol };

class RoleSplitter final : public PreTokenizer {
 public:
  // Gives the role of a character other than white space, from its `CharClass` bits.
  using Rule = Role (*)(uint8_t classes);

  explicit RoleSplitter(Rule rule) : rule_(rule) {
    for (char32_t code = 0; code < ascii_.size(); ++code) ascii_[code] = look_up(code);
  }

  void split(AlignedText& text, std::vector<Piece>& pieces, std::vector<Piece>& spare) const override {
    spare.clear();
    for (const Piece& piece : pieces) {
      if (piece.id == kNoToken) {
        split_piece(text.bytes, piece, spare);
      } else {
        spare.push_back(piece);
      }
    }
    std::swap(pieces, spare);
  }

  bool splits_before(char32_t code) const override {
    return role(code) == Role::kDropped || role(code) == Role::kAlone;
  }

 private:
  Role look_up(char32_t code) const {
    const uint8_t classes = classes_of(code);
    return (classes & kSpace) != 0 ? Role::kDropped : rule_(classes);
  }

  Role role(char32_t code) const { return code < ascii_.size() ? ascii_[code] : look_up(code); }

  void split_piece(std::string_view text, const Piece& piece, std::vector<Piece>& words) const {
    Role open = Role::kDropped;
    size_t begin = piece.begin;
    for (size_t position = piece.begin; position < piece.end;) {
      const size_t start = position;
      const Role current = role(next_char(text, position));
      if (current == open && current != Role::kAlone) continue;
      if (open != Role::kDropped) words.push_back({begin, start});
      open = current;
      begin = start;
    }
    if (open != Role::kDropped) words.push_back({begin, piece.end});
  }

  Rule rule_;
  std::array<Role, 128> ascii_{};
};

class PreTokenizerSequence final : public PreTokenizer {
 public:
  explicit PreTokenizerSequence(std::vector<PreTokenizerPtr> steps) : steps_(std::move(steps)) {}

  void split(AlignedText& text, std::vector<Piece>& pieces, std::vector<Piece>& spare) const override {
    for (const PreTokenizerPtr& step : steps_) step->split(text, pieces, spare);
  }

  // Later steps only look inside the words of the first.
  bool splits_before(char32_t code) const override {
    return !steps_.empty() && steps_[0]->splits_before(code);
  }

 private:
  std::vector<PreTokenizerPtr> steps_;
};

}  // namespace

PreTokenizerPtr bert_pre_tokenizer() {
  return std::make_unique<RoleSplitter>(
      [](uint8_t classes) { return (classes & kPunctuation) != 0 ? Role::kAlone : Role::kLetter; });
}

PreTokenizerPtr whitespace_pre_tokenizer() {
  return std::make_unique<RoleSplitter>(
      [](uint8_t classes) { return (classes & kWord) != 0 ? Role::kLetter : Role::kSymbol; });
}

PreTokenizerPtr whitespace_split_pre_tokenizer() {
  return std::make_unique<RoleSplitter>([](uint8_t /*classes*/) { return Role::kLetter; });
}

PreTokenizerPtr pre_tokenizer_sequence(std::vector<PreTokenizerPtr> steps) {
  return std::make_unique<PreTokenizerSequence>(std::move(steps));
}

}  // namespace fuseline::tokenize
