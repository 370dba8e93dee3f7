#include "preprocess/text/pipeline.h"

#include <algorithm>
#include <utility>

namespace fuseline::tokenize {
namespace {

// About 200 tokens of English: little to waste past a limit, and the working space stays in the L1 cache.
constexpr size_t kChunkBytes = 1024;

}  // namespace

// The state of one `read`.
class Pipeline::Reader {
 public:
  Reader(const Pipeline& pipeline, std::string_view source, const ReadOptions& options)
      : pipeline_(pipeline), source_(source), options_(options) {
    const size_t likely_words = (std::min(source.size(), kChunkBytes) / 3) + 1;
    words_.reserve(likely_words);
    spare_pieces_.reserve(likely_words);
    reading_.tokens.reserve(likely_words);
  }

  Reading run() && {
    std::vector<Piece> pieces;
    pipeline_.raw_matcher_.split(source_, pieces);
    if (options_.backwards) std::ranges::reverse(pieces);
    for (Piece piece : pieces) {
      if (piece.id != kNoToken) {
        add({piece.id, {static_cast<uint32_t>(piece.begin), static_cast<uint32_t>(piece.end)}, word_++});
      } else {
        while (piece.begin < piece.end && !is_done()) read_chunk(take_chunk(piece));
      }
      if (is_done()) break;
    }
    return std::move(reading_);
  }

 private:
  bool is_done() const { return reading_.count > options_.most && !options_.count_all; }

  void add(const Token& token) {
    if (++reading_.count <= options_.most) reading_.tokens.push_back(token);
  }

  // Removes the next chunk from `rest`.
  Piece take_chunk(Piece& rest) const {
    const size_t least = std::min(kChunkBytes, rest.end - rest.begin);
    if (options_.backwards) {
      size_t cut = rest.end - least;
      while (cut > rest.begin && !pipeline_.can_cut_at(source_, cut)) --cut;
      return {cut, std::exchange(rest.end, cut)};
    }
    size_t cut = rest.begin + least;
    while (cut < rest.end && !pipeline_.can_cut_at(source_, cut)) ++cut;
    return {std::exchange(rest.begin, cut), cut};
  }

  void read_chunk(const Piece& chunk) {
    const Stages& stages = pipeline_.stages_;
    text_.assign(source_, chunk.begin, chunk.end, options_.origins);
    stages.normalizer->apply(text_, spare_text_);
    pipeline_.normalized_matcher_.split(text_.bytes, words_);
    stages.pre_tokenizer->split(text_, words_, spare_pieces_);
    if (options_.backwards) std::ranges::reverse(words_);
    // Most words are whole tokens. Asking for them all at once overlaps the cache misses.
    const Vocabulary& vocabulary = stages.model->vocabulary();
    for (const Piece& word : words_) vocabulary.prefetch(bytes_of(word));
    for (const Piece& word : words_) {
      if (word.id != kNoToken) {
        add({word.id, origin(word.begin, word.end), word_});
      } else {
        read_word(word);
      }
      ++word_;
      if (is_done()) return;
    }
  }

  void read_word(const Piece& word) {
    std::vector<Piece>& tokens = spare_pieces_;
    tokens.clear();
    pipeline_.stages_.model->tokenize(bytes_of(word), tokens);
    if (options_.backwards) std::ranges::reverse(tokens);
    for (const Piece& token : tokens) {
      add({token.id, origin(word.begin + token.begin, word.begin + token.end), word_});
    }
  }

  std::string_view bytes_of(const Piece& word) const {
    return {text_.bytes.data() + word.begin, word.end - word.begin};
  }

  Origin origin(size_t begin, size_t end) const {
    return {text_.origin(begin).begin, text_.origin(end - 1).end};
  }

  const Pipeline& pipeline_;
  std::string_view source_;
  ReadOptions options_;
  Reading reading_;
  int32_t word_ = 0;

  AlignedText text_;
  AlignedText spare_text_;
  std::vector<Piece> words_;
  std::vector<Piece> spare_pieces_;
};

Pipeline::Pipeline(Stages stages) : stages_(std::move(stages)) {
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  for (AddedToken token : stages_.added_tokens) {
    added_spellings_[token.id] = token.content;
    if (token.normalized) token.content = normalize(token.content);
    (token.normalized ? normalized : raw).push_back(std::move(token));
  }
  raw_matcher_ = AddedTokenMatcher(std::move(raw));
  normalized_matcher_ = AddedTokenMatcher(std::move(normalized));

  for (size_t code = 0; code < cut_before_ascii_.size(); ++code) {
    cut_before_ascii_[code] = is_safe_cut(std::string(1, static_cast<char>(code)));
  }
  cut_before_ideographs_ = is_safe_cut("語");
}

Reading Pipeline::read(std::string_view text, const ReadOptions& options) const {
  return Reader(*this, text, options).run();
}

int32_t Pipeline::find(std::string_view spelling) const {
  const auto added = std::ranges::find(stages_.added_tokens, spelling, &AddedToken::content);
  return added != stages_.added_tokens.end() ? added->id : stages_.model->vocabulary().find(spelling);
}

std::string_view Pipeline::spelling(int32_t id) const {
  const auto added = added_spellings_.find(id);
  return added != added_spellings_.end() ? added->second : stages_.model->vocabulary().spelling(id);
}

int32_t Pipeline::id_limit() const {
  const auto& entries = stages_.model->vocabulary().entries();
  return 1 + std::max(entries.empty() ? kNoToken : entries.back().id,
                      added_spellings_.empty() ? kNoToken : added_spellings_.rbegin()->first);
}

std::string Pipeline::normalize(std::string_view text) const {
  AlignedText result{.bytes = std::string(text)};
  AlignedText spare;
  stages_.normalizer->apply(result, spare);
  return std::move(result.bytes);
}

bool Pipeline::is_safe_cut(std::string_view character) const {
  const std::string normalized = normalize(character);
  if (!stages_.normalizer->is_local() || normalized.empty()) return false;
  const char32_t first = char_at(normalized, 0);
  return stages_.pre_tokenizer->splits_before(first) && !normalized_matcher_.may_span(first);
}

bool Pipeline::can_cut_at(std::string_view text, size_t position) const {
  const char byte = text[position];
  if (is_ascii(byte)) return cut_before_ascii_[static_cast<uint8_t>(byte)];
  return cut_before_ideographs_ && !is_continuation(byte) && is_ideograph(char_at(text, position));
}

}  // namespace fuseline::tokenize
