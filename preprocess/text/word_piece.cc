#include <algorithm>
#include <utility>

#include "base/status.h"
#include "preprocess/text/model.h"

namespace fuseline::tokenize {
namespace {

// The entries that start with `prefix`, without it.
Vocabulary continuations_of(const Vocabulary& vocabulary, std::string_view prefix) {
  std::vector<Vocabulary::Entry> entries;
  for (const auto& [spelling, id] : vocabulary.entries()) {
    if (spelling.starts_with(prefix)) entries.push_back({spelling.substr(prefix.size()), id});
  }
  return Vocabulary(std::move(entries));
}

// The longest entry that `word` has at `begin`; its id is kNoToken if there is none.
Piece longest_match(const Vocabulary& vocabulary, std::string_view word, size_t begin) {
  for (size_t end = std::min(word.size(), begin + vocabulary.longest_spelling()); end > begin; --end) {
    if (end < word.size() && is_continuation(word[end])) continue;
    const int32_t id = vocabulary.find(word.substr(begin, end - begin));
    if (id != kNoToken) return {begin, end, id};
  }
  return {};
}

class WordPiece final : public Model {
 public:
  WordPiece(Vocabulary vocabulary, const WordPieceOptions& options)
      : vocabulary_(std::move(vocabulary)),
        continuations_(continuations_of(vocabulary_, options.continuation_prefix)),
        unknown_(vocabulary_.find(options.unknown_token)),
        max_word_chars_(options.max_word_chars),
        marks_subwords_(!options.continuation_prefix.empty()) {
    if (unknown_ == kNoToken) {
      fail(Code::kDataLoss, "the vocabulary lacks its unknown token \"{}\"", options.unknown_token);
    }
  }

  void tokenize(std::string_view word, Carry& /*carry*/, std::vector<Piece>& tokens) const override {
    const size_t before = tokens.size();
    if (is_too_long(word) || !match_all(word, tokens)) {
      tokens.resize(before);
      tokens.push_back({0, word.size(), unknown_});
    }
  }

  bool can_cut(Seam /*seam*/, bool /*backwards*/) const override { return false; }
  const Vocabulary& vocabulary() const override { return vocabulary_; }
  bool marks_subwords() const override { return marks_subwords_; }

 private:
  bool is_too_long(std::string_view word) const {
    return word.size() > max_word_chars_ && count_chars(word) > max_word_chars_;
  }

  bool match_all(std::string_view word, std::vector<Piece>& tokens) const {
    for (size_t begin = 0; begin < word.size();) {
      const Piece token = longest_match(begin == 0 ? vocabulary_ : continuations_, word, begin);
      if (token.id == kNoToken) return false;
      tokens.push_back(token);
      begin = token.end;
    }
    return true;
  }

  Vocabulary vocabulary_;
  Vocabulary continuations_;
  int32_t unknown_;
  size_t max_word_chars_;
  bool marks_subwords_;
};

}  // namespace

ModelPtr word_piece_model(Vocabulary vocabulary, const WordPieceOptions& options) {
  return std::make_shared<WordPiece>(std::move(vocabulary), options);
}

}  // namespace fuseline::tokenize
