// The unigram language model: Viterbi's algorithm over a trie of the pieces.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory_resource>
#include <span>
#include <type_traits>
#include <utility>

#include "base/status.h"
#include "preprocess/text/byte_tokens.h"
#include "preprocess/text/model.h"
#include "preprocess/text/pair_map.h"
#include "preprocess/text/seam_set.h"
#include "preprocess/text/whole_words.h"

namespace fuseline::tokenize {
namespace {

// How far an unknown character scores below the least likely piece.
constexpr double kUnknownPenalty = 10;
constexpr float kLargestFloatScore = 100'000;

Vocabulary take_spellings(std::vector<ScoredPiece>& pieces) {
  std::vector<Vocabulary::Entry> entries;
  entries.reserve(pieces.size());
  for (ScoredPiece& piece : pieces) {
    entries.push_back({std::move(piece.spelling), static_cast<int32_t>(entries.size())});
  }
  return Vocabulary(std::move(entries));
}

// `Score` is the type that sums are rounded to.
template <typename Score>
class Unigram final : public Model {
 public:
  Unigram(std::vector<ScoredPiece> pieces, const UnigramOptions& options)
      : vocabulary_(take_spellings(pieces)),
        unknown_(options.unknown_id.value_or(kNoToken)),
        bytes_(vocabulary_, options.byte_fallback),
        edges_(2 * pieces.size()),
        scores_(pieces.size()),
        seams_(pieces.size()),
        whole_words_(pieces.size()) {
    if (std::cmp_greater_equal(unknown_, pieces.size())) {
      fail(Code::kDataLoss, "the unknown token has id {}, but there are {} tokens", unknown_, pieces.size());
    }
    Score lowest = std::numeric_limits<Score>::max();
    for (const auto& [spelling, id] : vocabulary_.entries()) {
      const std::optional<double>& score = pieces[static_cast<size_t>(id)].score;
      if (!score) continue;
      scores_[static_cast<size_t>(id)] = static_cast<Score>(*score);
      lowest = std::min(lowest, static_cast<Score>(*score));
      add_to_trie(spelling, id);
      seams_.add_inside(spelling);
    }
    unknown_score_ = lowest - static_cast<Score>(kUnknownPenalty);
    std::pmr::vector<Step> steps(options.lead_in.size() + 1);
    find_best_steps(options.lead_in, steps);
    first_score_ = steps.back().score;
  }

  void tokenize(std::string_view word, Carry& carry, std::vector<Piece>& tokens) const override {
    const int32_t id = carry ? kNoToken : vocabulary_.find(word);
    if (id != unknown_ && whole_words_.has(id)) {
      tokens.push_back({0, word.size(), id});
      carry = first_score_ + scores_[static_cast<size_t>(id)];
      return;
    }
    const size_t first = tokens.size();
    carry = split(word, static_cast<Score>(carry.value_or(first_score_)), tokens);
    whole_words_.note(id, word.size(), std::span(tokens).subspan(first));
  }

  // Every way to spell the word passes between two characters that no piece has side by side. How ties fall
  // after that depends on the score so far, which reading backwards cannot know.
  bool can_cut(Seam seam, bool backwards) const override {
    if (backwards || seams_.may_hold(seam)) return false;
    // Unknown tokens on both sides would have to become one.
    const auto surely_known = [&](char32_t code) {
      const Edge* edge = edges_.find(kRoot, code);
      return edge != nullptr && edge->id != kNoToken &&
             vocabulary_.spelling(unknown_).find(to_utf8(code)) == std::string_view::npos;
    };
    return surely_known(seam.before) || surely_known(seam.after);
  }

  const Vocabulary& vocabulary() const override { return vocabulary_; }

 private:
  static constexpr uint32_t kRoot = 0;

  // From a node, by a character.
  struct Edge {
    uint32_t child = kRoot;  // kRoot if no piece goes on.
    int32_t id = kNoToken;   // Of the piece that ends here.
  };

  // The last token of the best way to reach a byte.
  struct Step {
    Score score = 0;    // Of the whole way.
    uint32_t size = 0;  // In bytes; 0 until a way is found.
    int32_t id = kNoToken;
  };

  void add_to_trie(std::string_view spelling, int32_t id) {
    uint32_t node = kRoot;
    for (size_t position = 0; position < spelling.size();) {
      Edge& edge = edges_.at(node, next_char(spelling, position));
      if (position == spelling.size()) {
        edge.id = id;
      } else if (edge.child == kRoot) {
        edge.child = ++last_node_;
      }
      node = edge.child;
    }
  }

  // Returns the score after the word.
  Score split(std::string_view word, Score score, std::vector<Piece>& tokens) const {
    std::array<std::byte, 4096> stack;  // Enough for any ordinary word.
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
    std::pmr::vector<Step> steps(word.size() + 1, &memory);
    steps[0].score = score;
    find_best_steps(word, steps);

    const auto first = std::ssize(tokens);
    for (size_t end = word.size(), begin = 0; end > 0; end = begin) {
      begin = end - steps[end].size;
      if (steps[end].id != unknown_) {
        tokens.push_back({begin, end, steps[end].id});
        continue;
      }
      while (begin > 0 && steps[begin].id == unknown_) begin -= steps[begin].size;
      add_unknown_backwards(word, {begin, end}, tokens);
    }
    std::reverse(tokens.begin() + first, tokens.end());
    return steps.back().score;
  }

  // SentencePiece starts again from zero before fp32 grows too coarse.
  void rebase_if_large(std::span<Step> ahead) const {
    const Score base = ahead[0].score;
    if (std::abs(base) <= kLargestFloatScore) return;
    for (Step& step : ahead.first(std::min(ahead.size(), vocabulary_.longest_spelling() + 1)))
      step.score -= base;
  }

  // `steps` has one a byte and one more. Of equal scores, the longer last token wins.
  void find_best_steps(std::string_view word, std::span<Step> steps) const {
    for (size_t begin = 0, next = 0; begin < word.size(); begin = next) {
      if constexpr (std::is_same_v<Score, float>) rebase_if_large(steps.subspan(begin));
      const auto offer = [&](size_t end, int32_t id, Score score) {
        const Score total = steps[begin].score + score;
        if (steps[end].size == 0 || total > steps[end].score)
          steps[end] = {total, static_cast<uint32_t>(end - begin), id};
      };
      const Edge* edge = edges_.find(kRoot, next_char(word, next));
      if (edge == nullptr || edge->id == kNoToken) offer(next, unknown_, unknown_score_);
      for (size_t end = next; edge != nullptr; edge = edges_.find(edge->child, next_char(word, end))) {
        if (edge->id != kNoToken) offer(end, edge->id, scores_[static_cast<size_t>(edge->id)]);
        if (edge->child == kRoot || end == word.size()) break;
      }
    }
  }

  // A run of unknown characters is one token, or else its bytes, each of which has the position of the whole.
  void add_unknown_backwards(std::string_view word, Piece run, std::vector<Piece>& tokens) const {
    const std::string_view bytes = word.substr(run.begin, run.end - run.begin);
    run.id = vocabulary_.find(bytes);
    if (run.id != kNoToken) {
      tokens.push_back(run);
    } else if (bytes_.can_spell(bytes)) {
      for (size_t i = bytes.size(); i > 0; --i)
        tokens.push_back({run.begin, run.end, bytes_.id(bytes[i - 1])});
    } else if (unknown_ != kNoToken) {
      tokens.push_back({run.begin, run.end, unknown_});
    } else {
      fail(Code::kInvalidArgument, "the vocabulary lacks U+{:04X}, and has no unknown token; leave it out",
           uint32_t{char_at(bytes, 0)});
    }
  }

  Vocabulary vocabulary_;
  int32_t unknown_;
  ByteTokens bytes_;
  PairMap<Edge> edges_;
  uint32_t last_node_ = kRoot;
  std::vector<Score> scores_;  // By id.
  Score unknown_score_ = 0;
  Score first_score_ = 0;
  SeamSet seams_;
  WholeWords whole_words_;
};

}  // namespace

ModelPtr unigram_model(std::vector<ScoredPiece> pieces, const UnigramOptions& options) {
  if (options.dialect == Dialect::kSentencePiece)
    return std::make_shared<Unigram<float>>(std::move(pieces), options);
  return std::make_shared<Unigram<double>>(std::move(pieces), options);
}

}  // namespace fuseline::tokenize
