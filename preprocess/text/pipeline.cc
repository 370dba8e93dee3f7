#include "preprocess/text/pipeline.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "preprocess/text/cutter.h"

namespace fuseline::tokenize {

namespace {

// A chunk takes up to 100 times its size in working space.
constexpr size_t kLongestChunk = size_t{8} << 20;

}  // namespace

// The state of one `read`.
class Pipeline::Reader {
 public:
  Reader(const Pipeline& pipeline, std::string_view source, const ReadOptions& options)
      : pipeline_(pipeline), stages_(pipeline.stages_), source_(source), options_(options) {
    const size_t likely_words = (std::min(source.size(), kChunkBytes) / 3) + 1;
    chunk_.pieces.reserve(likely_words);
    chunk_.spare_pieces.reserve(likely_words);
    reading_.tokens.reserve(likely_words);
  }

  Reading run() && {
    std::vector<Piece> pieces;
    pipeline_.raw_matcher_.split(source_, pieces);
    if (options_.backwards) std::ranges::reverse(pieces);
    for (const Piece& piece : pieces) {
      if (piece.id == kNoToken) {
        read_stretch(piece);
      } else {
        add({piece.id,
             {static_cast<uint32_t>(piece.begin), static_cast<uint32_t>(piece.end)},
             word_++,
             true});
      }
      if (is_done()) break;
    }
    return std::move(reading_);
  }

 private:
  // Bytes of the source, and the cuts that bound them.
  struct Span {
    size_t begin = 0;
    size_t end = 0;
    std::optional<Seam> opening;
    bool ends_at_cut = false;
  };

  bool is_done() const { return reading_.count > options_.most && !options_.count_all; }

  void add(const Token& token) {
    if (++reading_.count <= options_.most) reading_.tokens.push_back(token);
  }

  // The text between two added tokens.
  void read_stretch(const Piece& stretch) {
    Span rest{stretch.begin, stretch.end};
    if (rest.end - rest.begin > kChunkBytes && !shifts_origins(char_at(source_, rest.begin))) {
      Cutter cutter(stages_, pipeline_.normalized_matcher_, options_.backwards);
      while (const auto cut = cutter.find(source_.substr(rest.begin, rest.end - rest.begin))) {
        const Span left{rest.begin, rest.begin + cut->position, rest.opening, true};
        const Span right{left.end, rest.end, cut->seam, rest.ends_at_cut};
        read_chunk(options_.backwards ? right : left);
        if (is_done()) return;
        rest = options_.backwards ? left : right;
      }
    }
    read_chunk(rest);
  }

  bool shifts_origins(char32_t first) const {
    return options_.origins && std::ranges::any_of(stages_.normalizers, [&](const NormalizerPtr& normalizer) {
             return normalizer->shifts_origins_after(first);
           });
  }

  void split_into_words(const Span& span) {
    if (span.end - span.begin > kLongestChunk) {
      fail(Code::kInvalidArgument,
           "the {} bytes from byte {} would have to be tokenised as one piece, but the most is {}; shorten "
           "the text",
           span.end - span.begin, span.begin, kLongestChunk);
    }
    chunk_.text.assign(source_, span.begin, span.end, options_.origins);
    chunk_.starts_text = span.begin == 0;
    chunk_.opening = span.opening;
    chunk_.ends_at_cut = span.ends_at_cut;
    pipeline_.normalize(chunk_);
    pipeline_.normalized_matcher_.split(chunk_.text.bytes, chunk_.pieces);
    for (const PreTokenizerPtr& pre_tokenizer : stages_.pre_tokenizers) {
      pre_tokenizer->split(chunk_);
      if (chunk_.opening && pre_tokenizer->boundary(*chunk_.opening) != Boundary::kInsideWord)
        chunk_.opening.reset();
    }
  }

  void read_chunk(const Span& span) {
    split_into_words(span);
    std::vector<Piece>& words = chunk_.pieces;
    // The two parts of a word that was cut share a number.
    const bool starts_inside_word = !words.empty() && chunk_.goes_on(words.front());
    if (starts_inside_word && !options_.backwards) --word_;
    if (options_.backwards) std::ranges::reverse(words);
    // Most words are whole tokens. Asking for them all at once overlaps the cache misses.
    const Vocabulary& vocabulary = stages_.model->vocabulary();
    for (const Piece& word : words) vocabulary.prefetch(chunk_.text.view(word));
    for (const Piece& word : words) {
      if (word.id != kNoToken) {
        add({word.id, chunk_.text.origin(word.begin, word.end), word_, true});
      } else {
        read_word(word);
      }
      ++word_;
      if (is_done()) return;
    }
    if (starts_inside_word && options_.backwards) --word_;
  }

  void read_word(const Piece& word) {
    std::vector<Piece>& tokens = chunk_.spare_pieces;
    tokens.clear();
    if (!chunk_.goes_on(word)) carry_.reset();
    stages_.model->tokenize(chunk_.text.view(word), carry_, tokens);
    if (options_.backwards) std::ranges::reverse(tokens);
    for (const Piece& token : tokens) {
      add({token.id, chunk_.text.origin(word.begin + token.begin, word.begin + token.end), word_});
    }
  }

  const Pipeline& pipeline_;
  const Stages& stages_;
  std::string_view source_;
  ReadOptions options_;

  Reading reading_;
  int32_t word_ = 0;
  Carry carry_;
  Chunk chunk_;
};

Pipeline::Pipeline(Stages stages) : stages_(std::move(stages)) {
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  for (AddedToken token : stages_.added_tokens) {
    Chunk sought{.text = {.bytes = token.content}};
    if (token.normalized) normalize(sought);
    added_[token.id] = {token.content, sought.text.bytes, token.special};
    token.content = std::move(sought.text.bytes);
    (token.normalized ? normalized : raw).push_back(std::move(token));
  }
  raw_matcher_ = AddedTokenMatcher(std::move(raw));
  normalized_matcher_ = AddedTokenMatcher(std::move(normalized));
}

Reading Pipeline::read(std::string_view text, const ReadOptions& options) const {
  return Reader(*this, text, options).run();
}

int32_t Pipeline::find(std::string_view spelling) const {
  const auto added = std::ranges::find(stages_.added_tokens, spelling, &AddedToken::content);
  return added != stages_.added_tokens.end() ? added->id : model().vocabulary().find(spelling);
}

std::string_view Pipeline::spelling(int32_t id) const {
  const auto added = added_.find(id);
  return added != added_.end() ? added->second.spelling : model().vocabulary().spelling(id);
}

std::string_view Pipeline::sought_spelling(int32_t id) const {
  const auto added = added_.find(id);
  return added != added_.end() ? added->second.sought : model().vocabulary().spelling(id);
}

bool Pipeline::is_special(int32_t id) const {
  const auto added = added_.find(id);
  return added != added_.end() && added->second.special;
}

int32_t Pipeline::id_limit() const {
  const auto& entries = model().vocabulary().entries();
  return 1 + std::max(entries.empty() ? kNoToken : entries.back().id,
                      added_.empty() ? kNoToken : added_.rbegin()->first);
}

void Pipeline::normalize(Chunk& chunk) const {
  for (const NormalizerPtr& normalizer : stages_.normalizers) normalizer->apply(chunk);
}

}  // namespace fuseline::tokenize
