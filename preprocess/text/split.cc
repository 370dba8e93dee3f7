// The pre-tokenizer that splits by a pattern.
#include <utility>

#include "preprocess/text/pre_tokenizer.h"

namespace fuseline::tokenize {
namespace {

class Split final : public PreTokenizer {
 public:
  Split(Pattern pattern, SplitBehavior behavior, bool invert)
      : pattern_(std::move(pattern)), behavior_(behavior), invert_(invert) {}

  void split(Chunk& chunk) const override {
    chunk.split_pieces([&](const Piece& piece, std::vector<Piece>& words) {
      const std::string_view text = chunk.text.view(piece);
      size_t begin = 0;  // Of the word that is open.
      size_t done = 0;
      std::optional<bool> last_was_match;
      const auto close_word = [&] {
        const bool removed = behavior_ == SplitBehavior::kRemoved && last_was_match == true;
        if (begin < done && !removed) words.push_back({piece.begin + begin, piece.begin + done});
        begin = done;
      };
      const auto add_part = [&](size_t end, bool is_match) {
        if (last_was_match && !joins(*last_was_match, is_match)) close_word();
        last_was_match = is_match;
        done = end;
      };
      pattern_.for_each_match(text, [&](size_t match_begin, size_t match_end) {
        if (done < match_begin) add_part(match_begin, invert_);
        add_part(match_end, !invert_);
      });
      if (done < text.size()) add_part(text.size(), invert_);
      close_word();
    });
  }

  Boundary boundary(Seam& seam) const override {
    const std::string& source = pattern_.source();
    if (pattern_.is_literal()) {
      const bool may_touch = source.find(to_utf8(seam.before)) != std::string::npos ||
                             source.find(to_utf8(seam.after)) != std::string::npos;
      return may_touch || invert_ ? Boundary::kUnknown : Boundary::kInsideWord;
    }
    const bool is_known = source == kGpt2Words || source == kQwenWords || source == kClipWords;
    const bool keeps_apart = behavior_ == SplitBehavior::kIsolated || behavior_ == SplitBehavior::kRemoved;
    return is_known && keeps_apart && ends_known_word(seam) ? Boundary::kBetweenWords : Boundary::kUnknown;
  }

 private:
  // Whether two neighbouring parts, each a match or not, are in one word.
  bool joins(bool first_is_match, bool second_is_match) const {
    switch (behavior_) {
      case SplitBehavior::kMergedWithPrevious:
        return !first_is_match && second_is_match;
      case SplitBehavior::kMergedWithNext:
        return first_is_match && !second_is_match;
      case SplitBehavior::kContiguous:
        return first_is_match == second_is_match;
      default:
        return false;
    }
  }

  // In each of the known expressions a match ends with its run of letters or of digits, save in CLIP's
  // "<|endoftext|>"; a space only ever follows white space; and only white space looks ahead.
  static bool ends_known_word(Seam seam) {
    static const Pattern letter = Pattern::regex(R"(\p{L})");
    static const Pattern number = Pattern::regex(R"(\p{N})");
    if (seam.after == U' ') return !is(kSpace, seam.before);
    if (letter.matches(seam.before)) return !letter.matches(seam.after) && seam.after != U'|';
    return number.matches(seam.before) && !number.matches(seam.after);
  }

  Pattern pattern_;
  SplitBehavior behavior_;
  bool invert_;
};

}  // namespace

PreTokenizerPtr split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert) {
  return std::make_shared<Split>(std::move(pattern), behavior, invert);
}

}  // namespace fuseline::tokenize
