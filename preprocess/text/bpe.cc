// Byte-pair encoding.
#include <algorithm>
#include <array>
#include <functional>
#include <memory_resource>
#include <queue>
#include <utility>

#include "base/status.h"
#include "preprocess/text/byte_tokens.h"
#include "preprocess/text/model.h"
#include "preprocess/text/pair_map.h"
#include "preprocess/text/seam_set.h"
#include "preprocess/text/whole_words.h"

namespace fuseline::tokenize {
namespace {

class Bpe final : public Model {
 public:
  Bpe(Vocabulary vocabulary, const std::vector<Merge>& merges, const BpeOptions& options)
      : vocabulary_(std::move(vocabulary)),
        options_(options),
        unknown_(options.unknown_token ? vocabulary_.find(*options.unknown_token) : kNoToken),
        bytes_(vocabulary_, options.byte_fallback),
        rules_(merges.size()),
        seams_(vocabulary_.entries().size()),
        whole_words_(vocabulary_.entries().size()) {
    std::string joined;
    for (uint32_t rank = 0; const auto& [left, right] : merges) {
      const auto id = [&](std::string_view spelling) {
        const int32_t found = vocabulary_.find(spelling);
        if (found == kNoToken) {
          fail(Code::kDataLoss, R"(the merge of "{}" and "{}" needs "{}", which the vocabulary lacks)", left,
               right, spelling);
        }
        return found;
      };
      Rule& rule = rules_.at(static_cast<uint32_t>(id(left)), static_cast<uint32_t>(id(right)));
      joined.assign(left).append(right.substr(std::min(right.size(), options.continuation_prefix.size())));
      rule = {rank++, id(joined)};
    }
    for (const Vocabulary::Entry& entry : vocabulary_.entries()) seams_.add_inside(entry.spelling);
  }

  void tokenize(std::string_view word, Carry& /*carry*/, std::vector<Piece>& tokens) const override {
    const int32_t id = vocabulary_.find(word);
    if ((id != kNoToken && options_.ignore_merges) || whole_words_.has(id)) {
      tokens.push_back({0, word.size(), id});
      return;
    }
    const size_t first = tokens.size();
    merge(word, tokens);
    whole_words_.note(id, word.size(), std::span(tokens).subspan(first));
  }

  // No merge can join two characters that no token has side by side.
  bool can_cut(Seam seam, bool /*backwards*/) const override {
    const auto is_known = [&](char32_t code) { return vocabulary_.find(to_utf8(code)) != kNoToken; };
    return !options_.ignore_merges && !marks_subwords() && options_.end_suffix.empty() &&
           !seams_.may_hold(seam) && is_known(seam.before) && is_known(seam.after);
  }

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  bool marks_subwords() const override { return !options_.continuation_prefix.empty(); }
  bool is_bpe() const override { return true; }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Rule {
    uint32_t rank = kNone;
    int32_t result = kNoToken;
  };

  // A node of a doubly linked list.
  struct Symbol {
    int32_t id = kNoToken;
    uint32_t size = 0;  // In bytes.
    uint32_t previous = kNone;
    uint32_t next = kNone;
    Rule with_next;
  };

  using Symbols = std::pmr::vector<Symbol>;

  // One symbol a character, not yet linked.
  void spell(std::string_view word, Symbols& symbols) const {
    std::string marked;
    for (size_t end = 0; end < word.size();) {
      const size_t begin = end;
      next_char(word, end);
      const auto size = static_cast<uint32_t>(end - begin);
      std::string_view spelling = word.substr(begin, size);
      if (begin > 0 && marks_subwords())
        spelling = marked.assign(options_.continuation_prefix).append(spelling);
      if (end == word.size() && !options_.end_suffix.empty())
        spelling = marked = std::string(spelling) + options_.end_suffix;

      if (const int32_t id = vocabulary_.find(spelling); id != kNoToken) {
        symbols.push_back({id, size});
      } else if (bytes_.can_spell(spelling)) {
        for (const char byte : spelling) symbols.push_back({bytes_.id(byte), 1});
      } else if (options_.unknown_token) {
        add_unknown(size, symbols);
      }
    }
  }

  void add_unknown(uint32_t size, Symbols& symbols) const {
    if (unknown_ == kNoToken) {
      fail(Code::kInvalidArgument,
           R"(the vocabulary lacks a character of the text, and its unknown token "{}" too)",
           options_.unknown_token.value_or(""));
    }
    if (options_.fuse_unknown && !symbols.empty() && symbols.back().id == unknown_) {
      symbols.back().size += size;
    } else {
      symbols.push_back({unknown_, size});
    }
  }

  // Takes the merge of lowest rank, and of those the leftmost, until none is left: O(n log n).
  void merge(std::string_view word, std::vector<Piece>& tokens) const {
    std::array<std::byte, 4096> stack;  // Enough for any ordinary word.
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
    Symbols symbols(&memory);
    symbols.reserve(word.size());
    spell(word, symbols);
    if (symbols.empty()) return;

    // A rank in the high half, and the place of the left symbol in the low.
    std::pmr::vector<uint64_t> storage(&memory);
    storage.reserve(2 * symbols.size());
    std::priority_queue queue(std::greater<>(), std::move(storage));
    const auto link = [&](uint32_t left, uint32_t right) {
      symbols[left].next = right;
      symbols[left].with_next = {};
      if (right == kNone) return;
      symbols[right].previous = left;
      const Rule* rule =
          rules_.find(static_cast<uint32_t>(symbols[left].id), static_cast<uint32_t>(symbols[right].id));
      if (rule == nullptr) return;
      symbols[left].with_next = *rule;
      queue.push((uint64_t{rule->rank} << 32) | left);
    };
    for (uint32_t place = 1; place < symbols.size(); ++place) link(place - 1, place);

    while (!queue.empty()) {
      const auto place = static_cast<uint32_t>(queue.top());
      Symbol& left = symbols[place];
      const bool is_stale = left.with_next.rank != queue.top() >> 32;
      queue.pop();
      if (is_stale) continue;
      Symbol& right = symbols[left.next];
      left.id = left.with_next.result;
      left.size += right.size;
      right.with_next = {};
      link(place, right.next);
      if (left.previous != kNone) link(left.previous, place);
    }

    size_t position = 0;
    for (uint32_t place = 0; place != kNone; place = symbols[place].next) {
      // The bytes of a prefix or a suffix can outnumber those of the word.
      const size_t begin = std::min(position, word.size() - 1);
      position = std::min(position + symbols[place].size, word.size());
      tokens.push_back({begin, position, symbols[place].id});
    }
  }

  Vocabulary vocabulary_;
  BpeOptions options_;
  int32_t unknown_;
  ByteTokens bytes_;
  PairMap<Rule> rules_;
  SeamSet seams_;
  WholeWords whole_words_;
};

}  // namespace

ModelPtr bpe_model(Vocabulary vocabulary, const std::vector<Merge>& merges, const BpeOptions& options) {
  return std::make_shared<Bpe>(std::move(vocabulary), merges, options);
}

}  // namespace fuseline::tokenize
