// Pre-tokenizers that spell the text anew, so that a space can be part of a token.
#include "preprocess/text/byte_level.h"
#include "preprocess/text/pre_tokenizer.h"

namespace fuseline::tokenize {
namespace {

class Metaspace final : public PreTokenizer {
 public:
  explicit Metaspace(const MetaspaceOptions& options) : options_(options), marker_(to_utf8(options.marker)) {}

  void split(Chunk& chunk) const override {
    const AlignedText& in = chunk.text;
    chunk.rewrite_pieces([&](const Piece& piece, AlignedText& out) {
      if (needs_prefix(chunk, piece)) out.append(marker_, in.origin(piece.begin));
      size_t done = piece.begin;
      for (size_t position = done; position < piece.end; ++position) {
        if (in.bytes[position] != ' ') continue;
        out.append(in, done, position);
        out.append(marker_, in.origin(position));
        done = position + 1;
      }
      out.append(in, done, piece.end);
    });
    if (!options_.split) return;
    chunk.split_pieces([&](const Piece& piece, std::vector<Piece>& words) {
      const std::string_view text = chunk.text.view(piece);
      for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
        end = std::min(text.find(marker_, begin + 1), text.size());
        words.push_back({piece.begin + begin, piece.begin + end});
      }
    });
  }

  Boundary boundary(Seam& seam) const override {
    if (seam.before == U' ') seam.before = options_.marker;
    if (seam.after == U' ') seam.after = options_.marker;
    return options_.split && seam.after == options_.marker ? Boundary::kBetweenWords : Boundary::kInsideWord;
  }

 private:
  bool needs_prefix(const Chunk& chunk, const Piece& piece) const {
    const char32_t first = char_at(chunk.text.bytes, piece.begin);
    if (first == U' ' || first == options_.marker || chunk.goes_on(piece)) return false;
    return options_.prefix == Prefix::kAlways ||
           (options_.prefix == Prefix::kFirst && chunk.starts_text && piece.begin == 0);
  }

  MetaspaceOptions options_;
  std::string marker_;
};

class PrefixSpace final : public PreTokenizer {
 public:
  void split(Chunk& chunk) const override {
    const AlignedText& in = chunk.text;
    chunk.rewrite_pieces([&](const Piece& piece, AlignedText& out) {
      if (in.bytes[piece.begin] != ' ' && !chunk.goes_on(piece)) out.append(U' ', in.origin(piece.begin));
      out.append(in, piece.begin, piece.end);
    });
  }

  Boundary boundary(Seam& /*seam*/) const override { return Boundary::kInsideWord; }
};

class ByteSpelling final : public PreTokenizer {
 public:
  void split(Chunk& chunk) const override {
    const AlignedText& in = chunk.text;
    chunk.rewrite_pieces([&](const Piece& piece, AlignedText& out) {
      for (size_t position = piece.begin; position < piece.end; ++position) {
        out.append(spell(in.bytes[position]), in.origin(position));
      }
    });
  }

  Boundary boundary(Seam& seam) const override {
    seam = {spell(to_utf8(seam.before).back()), spell(to_utf8(seam.after).front())};
    return Boundary::kInsideWord;
  }

 private:
  static char32_t spell(char byte) { return kByteChars[static_cast<uint8_t>(byte)]; }
};

}  // namespace

PreTokenizerPtr metaspace_pre_tokenizer(const MetaspaceOptions& options) {
  return std::make_shared<Metaspace>(options);
}

PreTokenizers byte_level_pre_tokenizers(const ByteLevelOptions& options) {
  PreTokenizers steps;
  if (options.prefix_space) steps.push_back(std::make_shared<PrefixSpace>());
  if (options.split)
    steps.push_back(split_pre_tokenizer(Pattern::regex(kGpt2Words), SplitBehavior::kIsolated));
  steps.push_back(std::make_shared<ByteSpelling>());
  return steps;
}

}  // namespace fuseline::tokenize
