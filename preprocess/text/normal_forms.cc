// NFD and NFC, for the characters of the Unicode version that Hugging Face's tokenizers know.
#include <utf8proc.h>

#include <algorithm>
#include <optional>

#include "preprocess/text/edits.h"
#include "preprocess/text/normalizer.h"

namespace fuseline::tokenize {
namespace {

int combining_class(char32_t code) {
  if (!is(kDecomposable, code)) return 0;
  return utf8proc_get_property(static_cast<utf8proc_int32_t>(code))->combining_class;
}

std::optional<char32_t> compose_pair(char32_t first, char32_t second) {
  if (!combines_backwards(second)) return std::nullopt;
  utf8proc_int32_t pair[] = {static_cast<utf8proc_int32_t>(first), static_cast<utf8proc_int32_t>(second)};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair, 2, options) != 1) return std::nullopt;
  const auto joined = static_cast<char32_t>(pair[0]);
  return is(kDecomposable, joined) ? std::optional(joined) : std::nullopt;
}

class Nfc final : public Normalizer {
 public:
  void apply(Chunk& chunk) const override {
    if (is_surely_composed(chunk.text.bytes)) return;
    chunk.rewrite([](const AlignedText& in, AlignedText& out) { apply_edits(in, compose(in.bytes), out); });
  }

  bool can_cut(Seam seam) const override { return !combines_backwards(seam.after); }

 private:
  static bool is_surely_composed(std::string_view text) {
    for (size_t position = 0; position < text.size();) {
      const char32_t code = next_char(text, position);
      if (code >= 0x300 && (combines_backwards(code) || is(kDecomposable, code))) return false;
    }
    return true;
  }
};

}  // namespace

std::vector<Edit> decompose(std::string_view text) {
  std::vector<Edit> edits;
  edits.reserve(text.size());
  for (size_t position = 0; position < text.size();) {
    const char32_t code = next_char(text, position);
    if (!is(kDecomposable, code)) {
      edits.push_back({code});
      continue;
    }
    utf8proc_int32_t parts[4];  // No canonical decomposition is longer.
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts, std::ssize(parts),
                                               UTF8PROC_DECOMPOSE, nullptr);
    for (int i = 0; i < count; ++i) edits.push_back({static_cast<char32_t>(parts[i]), i == 0 ? 1 : 0});
  }
  const auto class_of = [](const Edit& edit) { return combining_class(edit.code); };
  const auto is_starter = [&](const Edit& edit) { return class_of(edit) == 0; };
  for (auto marks_end = edits.begin(); marks_end != edits.end();) {
    const auto marks = std::find_if_not(marks_end, edits.end(), is_starter);
    marks_end = std::find_if(marks, edits.end(), is_starter);
    if (marks_end - marks > 1) std::ranges::stable_sort(marks, marks_end, {}, class_of);
  }
  return edits;
}

std::vector<Edit> compose(std::string_view text) {
  std::vector<Edit> edits;
  edits.reserve(text.size());
  std::optional<size_t> starter;
  int last_class = -1;  // Of the last mark left after the starter, which blocks those of its class and below.
  for (const Edit& edit : decompose(text)) {
    const int own_class = combining_class(edit.code);
    if (starter && last_class < own_class) {
      Edit& base = edits[*starter];
      if (const auto joined = compose_pair(base.code, edit.code)) {
        base = {*joined, base.uses + edit.uses};
        continue;
      }
    }
    if (own_class == 0) starter = edits.size();
    last_class = own_class == 0 ? -1 : own_class;
    edits.push_back(edit);
  }
  return edits;
}

NormalizerPtr nfc_normalizer() { return std::make_shared<Nfc>(); }

}  // namespace fuseline::tokenize
