#include "preprocess/text/cutter.h"

namespace fuseline::tokenize {
namespace {

// How many neighbouring places are tried before looking twice as far, so that a text with no cut costs
// little.
constexpr int kTries = 64;
// Each normalizer uses up a character or more of what is known about each side.
constexpr size_t kContextCharsPerStep = 6;

Seam seam_at(std::string_view text, size_t position) {
  return {char_at(text, previous_char(text, position)), char_at(text, position)};
}

// Drop the outer end of a side, up to a cut. What the normalizer makes of the rest is then just what it would
// make of it in the whole text.
void trim_start(const Normalizer& normalizer, std::string& side) {
  size_t position = 0;
  next_char(side, position);
  while (position < side.size() && !normalizer.can_cut(seam_at(side, position))) next_char(side, position);
  side.erase(0, position);
}

void trim_end(const Normalizer& normalizer, std::string& side) {
  size_t position = previous_char(side, side.size());
  while (position > 0 && !normalizer.can_cut(seam_at(side, position)))
    position = previous_char(side, position);
  side.resize(position);
}

}  // namespace

std::optional<Cut> Cutter::find(std::string_view text) {
  for (size_t distance = kChunkBytes; distance < text.size(); distance *= 2) {
    size_t position = previous_char(text, (backwards_ ? text.size() - distance : distance) + 1);
    for (int i = 0; i < kTries && position > 0 && position < text.size(); ++i) {
      if (const auto seam = normalized_seam(text, position); seam && keeps_tokens(*seam))
        return Cut{position, *seam};
      if (backwards_) {
        position = previous_char(text, position);
      } else {
        next_char(text, position);
      }
    }
  }
  return std::nullopt;
}

std::optional<Seam> Cutter::normalized_seam(std::string_view text, size_t position) {
  if (stages_.normalizers.empty()) return seam_at(text, position);
  size_t begin = position;
  size_t end = position;
  for (size_t i = 0; i < kContextCharsPerStep * stages_.normalizers.size(); ++i) {
    if (begin > 0) begin = previous_char(text, begin);
    if (end < text.size()) next_char(text, end);
  }
  std::string& left = left_.text.bytes;
  std::string& right = right_.text.bytes;
  left = text.substr(begin, position - begin);
  right = text.substr(position, end - position);
  left_.opening = right_.opening = Seam{};
  left_.ends_at_cut = right_.ends_at_cut = true;

  const auto seam = [&] { return Seam{char_at(left, previous_char(left, left.size())), char_at(right, 0)}; };
  for (const NormalizerPtr& normalizer : stages_.normalizers) {
    if (!normalizer->can_cut(seam())) return std::nullopt;
    trim_start(*normalizer, left);
    trim_end(*normalizer, right);
    normalizer->apply(left_);
    normalizer->apply(right_);
    if (left.empty() || right.empty()) return std::nullopt;
  }
  return seam();
}

bool Cutter::keeps_tokens(Seam seam) const {
  if (matcher_.may_touch(seam)) return false;
  for (const PreTokenizerPtr& pre_tokenizer : stages_.pre_tokenizers) {
    const Boundary boundary = pre_tokenizer->boundary(seam);
    if (boundary != Boundary::kInsideWord) return boundary == Boundary::kBetweenWords;
  }
  return stages_.model->can_cut(seam, backwards_);
}

}  // namespace fuseline::tokenize
