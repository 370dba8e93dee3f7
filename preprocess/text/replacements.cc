// Normalizers that find something in the text, and put something else in its place.
#include <utility>

#include "preprocess/text/normalizer.h"

namespace fuseline::tokenize {
namespace {

// For an expression that matches a run of one kind of character, as "\s+", "[a-z]" and " {2,}" do, that kind.
std::optional<Pattern> repeated_class(std::string_view source) {
  for (const std::string_view repeat : {"+", "{2,}"}) {
    if (!source.ends_with(repeat)) continue;
    source.remove_suffix(repeat.size());
    break;
  }
  size_t close = 1;
  while (close < source.size() && source[close] != ']') close += source[close] == '\\' ? 2 : 1;
  const bool is_class =
      source == " " || source == "\\s" || (source.starts_with('[') && close + 1 == source.size());
  return is_class ? std::optional(Pattern::regex(source)) : std::nullopt;
}

class Replace final : public Normalizer {
 public:
  Replace(Pattern pattern, std::string replacement)
      : pattern_(std::move(pattern)), replacement_(std::move(replacement)) {
    if (!pattern_.is_literal()) repeated_ = repeated_class(pattern_.source());
  }

  // What is put in has the origin of the last character that it replaces.
  void apply(Chunk& chunk) const override {
    if (chunk.text.bytes.empty()) return;
    chunk.rewrite([&](const AlignedText& in, AlignedText& out) {
      size_t done = 0;
      pattern_.for_each_match(in.bytes, [&](size_t begin, size_t end) {
        out.append(in, done, begin);
        out.append(replacement_,
                   end > 0 ? in.origin(end - 1) : Origin{in.origin(0).begin, in.origin(0).begin});
        done = end;
      });
      out.append(in, done, in.bytes.size());
    });
  }

  bool can_cut(Seam seam) const override {
    if (pattern_.is_literal()) {
      return pattern_.source().find(to_utf8(seam.before) + to_utf8(seam.after)) == std::string::npos;
    }
    return repeated_ && !(repeated_->matches(seam.before) && repeated_->matches(seam.after));
  }

 private:
  Pattern pattern_;
  std::string replacement_;
  std::optional<Pattern> repeated_;
};

class Strip final : public Normalizer {
 public:
  explicit Strip(const StripOptions& options) : options_(options) {}

  void apply(Chunk& chunk) const override {
    const std::string_view bytes = chunk.text.bytes;
    const size_t begin = options_.left && !chunk.opening ? skip_spaces(bytes, 0) : 0;
    const size_t end =
        options_.right && !chunk.ends_at_cut ? skip_spaces_back(bytes, bytes.size(), begin) : bytes.size();
    if (end - begin == bytes.size()) return;
    chunk.rewrite([&](const AlignedText& in, AlignedText& out) { out.append(in, begin, end); });
  }

  bool can_cut(Seam seam) const override { return !is(kSpace, seam.before); }

 private:
  StripOptions options_;
};

// Unicode's Final_Sigma: after a cased letter and not before one, skipping what case ignores.
class FinalSigma final : public Normalizer {
 public:
  void apply(Chunk& chunk) const override {
    constexpr std::string_view kCapital = "Σ";
    std::string& bytes = chunk.text.bytes;
    for (size_t at = bytes.find(kCapital); at != std::string::npos; at = bytes.find(kCapital, at + 1)) {
      if (follows_cased(bytes, at) && !precedes_cased(bytes, at + kCapital.size())) {
        bytes.replace(at, kCapital.size(), "ς");
      }
    }
  }

  bool can_cut(Seam seam) const override {
    return seam.before != U'Σ' && seam.after != U'Σ' && !ignored_.matches(seam.before) &&
           !ignored_.matches(seam.after);
  }

 private:
  bool follows_cased(std::string_view text, size_t position) const {
    while (position > 0) {
      position = previous_char(text, position);
      if (const char32_t code = char_at(text, position); !ignored_.matches(code)) return cased_.matches(code);
    }
    return false;
  }

  bool precedes_cased(std::string_view text, size_t position) const {
    while (position < text.size()) {
      if (const char32_t code = next_char(text, position); !ignored_.matches(code))
        return cased_.matches(code);
    }
    return false;
  }

  Pattern cased_ = Pattern::regex(R"(\p{Cased})");
  Pattern ignored_ = Pattern::regex(R"(\p{Case_Ignorable})");
};

}  // namespace

NormalizerPtr replace_normalizer(Pattern pattern, std::string replacement) {
  return std::make_shared<Replace>(std::move(pattern), std::move(replacement));
}

NormalizerPtr strip_normalizer(const StripOptions& options) { return std::make_shared<Strip>(options); }

NormalizerPtr final_sigma_normalizer() { return std::make_shared<FinalSigma>(); }

}  // namespace fuseline::tokenize
