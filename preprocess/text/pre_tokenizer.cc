#include "preprocess/text/pre_tokenizer.h"

#include <array>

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

  void split(Chunk& chunk) const override {
    chunk.split_pieces(
        [&](const Piece& piece, std::vector<Piece>& words) { split_piece(chunk.text.bytes, piece, words); });
  }

  Boundary boundary(Seam& seam) const override {
    const Role after = role(seam.after);
    const bool goes_on = role(seam.before) == after && (after == Role::kLetter || after == Role::kSymbol);
    return goes_on ? Boundary::kInsideWord : Boundary::kBetweenWords;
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

}  // namespace

PreTokenizerPtr bert_pre_tokenizer() {
  return std::make_shared<RoleSplitter>(
      [](uint8_t classes) { return (classes & kPunctuation) != 0 ? Role::kAlone : Role::kLetter; });
}

PreTokenizerPtr whitespace_pre_tokenizer() {
  return std::make_shared<RoleSplitter>(
      [](uint8_t classes) { return (classes & kWord) != 0 ? Role::kLetter : Role::kSymbol; });
}

PreTokenizerPtr whitespace_split_pre_tokenizer() {
  return std::make_shared<RoleSplitter>([](uint8_t /*classes*/) { return Role::kLetter; });
}

}  // namespace fuseline::tokenize
