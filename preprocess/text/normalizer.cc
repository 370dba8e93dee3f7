#include "preprocess/text/normalizer.h"

#include <utf8proc.h>

#include <array>
#include <utility>

#include "preprocess/text/edits.h"

namespace fuseline::tokenize {
namespace {

// Appends the rewritten `in` to `out`.
using Step = void (*)(const AlignedText& in, AlignedText& out);

void clean(const AlignedText& in, AlignedText& out) {
  in.for_each([&](char32_t code, Origin origin) {
    const uint8_t classes = classes_of(code);
    if ((classes & kControl) == 0) out.append((classes & kSpace) != 0 ? U' ' : code, origin);
  });
}

void isolate_ideographs(const AlignedText& in, AlignedText& out) {
  in.for_each([&](char32_t code, Origin origin) {
    const bool isolate = is_ideograph(code);
    if (isolate) out.append(U' ', origin);
    out.append(code, origin);
    if (isolate) out.append(U' ', origin);
  });
}

template <CharClass kUnwanted>
void drop(const AlignedText& in, AlignedText& out) {
  in.for_each([&](char32_t code, Origin origin) {
    if (!is(kUnwanted, code)) out.append(code, origin);
  });
}

void lower_case(const AlignedText& in, AlignedText& out) {
  in.for_each([&](char32_t code, Origin origin) {
    out.append(static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(code))), origin);
    // The one capital whose lower case is two characters.
    if (code == U'\u0130') out.append(U'\u0307', origin);
  });
}

void nfd(const AlignedText& in, AlignedText& out) { apply_edits(in, decompose(in.bytes), out); }

// Steps that turn an ASCII character into one other, or delete it. Those that are kept go through a table,
// and only the runs between them go through the steps.
class CharacterSteps final : public Normalizer {
 public:
  explicit CharacterSteps(std::vector<Step> steps) : steps_(std::move(steps)) {
    AlignedText text;
    AlignedText spare;
    for (char32_t code = 0; code < 0x80; ++code) {
      text.bytes.assign(1, static_cast<char>(code));
      run_steps(text, spare);
      if (!text.bytes.empty()) shortcut_[code] = text.bytes[0];
    }
  }

  void apply(Chunk& chunk) const override {
    AlignedText& text = chunk.text;
    AlignedText& spare = chunk.spare_text;
    spare.reset(text.tracked);
    AlignedText run;
    AlignedText run_spare;
    const size_t size = text.bytes.size();
    char* const bytes = text.bytes.data();
    for (size_t end = 0; end < size;) {
      size_t begin = end;
      for (; end < size && shortcut(bytes[end]) != 0; ++end) bytes[end] = shortcut(bytes[end]);
      if (end - begin == size) return;
      spare.append(text, begin, end);

      begin = end;
      while (end < size && shortcut(bytes[end]) == 0) ++end;
      run.reset(text.tracked);
      run.append(text, begin, end);
      run_steps(run, run_spare);
      spare.append(run, 0, run.bytes.size());
    }
    std::swap(text, spare);
  }

  // Marks are sorted across the control characters that are deleted between them.
  bool can_cut(Seam seam) const override { return (classes_of(seam.after) & (kMark | kControl)) == 0; }

 private:
  char shortcut(char byte) const { return shortcut_[static_cast<uint8_t>(byte)]; }

  void run_steps(AlignedText& text, AlignedText& spare) const {
    for (const Step step : steps_) {
      spare.reset(text.tracked);
      step(text, spare);
      std::swap(text, spare);
    }
  }

  std::vector<Step> steps_;
  std::array<char, 256> shortcut_{};  // What a byte becomes, or 0 if the steps must decide.
};

NormalizerPtr from_steps(std::vector<Step> steps) {
  return std::make_shared<CharacterSteps>(std::move(steps));
}

}  // namespace

NormalizerPtr bert_normalizer(const BertNormalizerOptions& options) {
  std::vector<Step> steps;
  if (options.clean_text) steps.push_back(clean);
  if (options.isolate_ideographs) steps.push_back(isolate_ideographs);
  if (options.strip_accents) {
    steps.push_back(nfd);
    steps.push_back(drop<kNonspacingMark>);
  }
  if (options.lower_case) steps.push_back(lower_case);
  return from_steps(std::move(steps));
}

NormalizerPtr lower_case_normalizer() {
  static const NormalizerPtr only = from_steps({lower_case});
  return only;
}

NormalizerPtr nfd_normalizer() { return from_steps({nfd}); }
NormalizerPtr strip_accents_normalizer() { return from_steps({drop<kMark>}); }

}  // namespace fuseline::tokenize
