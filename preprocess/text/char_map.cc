// SentencePiece's precompiled character map: a 32-bit size, a double-array trie (darts-clone) of that many
// bytes, and then the replacements that its leaves point to, each ending in a zero byte.
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "base/status.h"
#include "preprocess/text/edits.h"
#include "preprocess/text/normalizer.h"

namespace fuseline::tokenize {
namespace {

class CharMap {
 public:
  struct Rule {
    size_t size = 0;  // Of what it replaces, in bytes.
    std::string_view replacement;
  };

  explicit CharMap(std::string_view map) {
    uint32_t trie_bytes = 0;
    if (map.size() >= sizeof trie_bytes) std::memcpy(&trie_bytes, map.data(), sizeof trie_bytes);
    if (trie_bytes < sizeof(uint32_t) || trie_bytes > map.size() - sizeof trie_bytes) {
      fail(Code::kDataLoss, "the character map has {} bytes, but claims a trie of {}", map.size(),
           trie_bytes);
    }
    units_.resize(trie_bytes / sizeof(uint32_t));
    std::memcpy(units_.data(), &map[sizeof trie_bytes], units_.size() * sizeof(uint32_t));
    replacements_ = map.substr(sizeof trie_bytes + trie_bytes);
    if (find_invalid_utf8(replacements_)) fail(Code::kDataLoss, "the character map is not valid UTF-8");
  }

  // The first or the last of the rules that match the start of `text`, in order of size.
  std::optional<Rule> shortest(std::string_view text) const { return search(text, true); }
  std::optional<Rule> longest(std::string_view text) const { return search(text, false); }

 private:
  // No real rule is a tenth as long, and a damaged trie may loop.
  static constexpr size_t kLongestRule = 256;

  // A unit holds a label in bits 0-7 and 31, whether a rule ends there in bit 8, and the way to its children.
  static uint32_t label(uint32_t unit) { return unit & 0x800000FFU; }
  static bool ends_rule(uint32_t unit) { return (unit & 0x100U) != 0; }
  static uint32_t to_children(uint32_t unit) { return (unit >> 10) << ((unit & 0x200U) >> 6); }

  uint32_t unit(uint32_t index) const { return index < units_.size() ? units_[index] : UINT32_MAX; }

  std::optional<Rule> search(std::string_view text, bool first_only) const {
    std::optional<Rule> rule;
    uint32_t node = to_children(units_[0]);
    for (size_t size = 1; size <= std::min(text.size(), kLongestRule); ++size) {
      const auto byte = static_cast<uint8_t>(text[size - 1]);
      const uint32_t child = unit(node ^ byte);
      if (byte == 0 || label(child) != byte) break;
      node ^= byte ^ to_children(child);
      if (!ends_rule(child) || (size < text.size() && is_continuation(text[size]))) continue;
      const size_t start = unit(node) & 0x7FFFFFFFU;
      if (start >= replacements_.size() || is_continuation(replacements_[start])) break;
      rule = {size, &replacements_[start]};
      if (first_only) break;
    }
    return rule;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

bool breaks_grapheme(char32_t before, char32_t after, utf8proc_int32_t* state) {
  return utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(before),
                                          static_cast<utf8proc_int32_t>(after), state);
}

class CharMapNormalizer final : public Normalizer {
 public:
  CharMapNormalizer(std::string_view map, Dialect dialect) : map_(map), dialect_(dialect) {
    for (char32_t code = U' '; code <= U'~'; ++code) is_kept_[code] = !map_.shortest(to_utf8(code));
  }

  void apply(Chunk& chunk) const override {
    const auto is_kept = [&](char byte) { return is_kept_[static_cast<uint8_t>(byte)]; };
    if (std::ranges::all_of(chunk.text.bytes, is_kept)) return;
    chunk.rewrite([&](const AlignedText& in, AlignedText& out) {
      if (dialect_ == Dialect::kSentencePiece) {
        map_longest_rules(in, out);
      } else {
        apply_edits(in, map_graphemes(in.bytes), out);
      }
    });
  }

  bool can_cut(Seam seam) const override {
    const std::string after = to_utf8(seam.after);
    const auto rule = map_.shortest(after);
    const std::string_view becomes = rule ? rule->replacement : after;
    if (becomes.empty() || combines_backwards(char_at(becomes, 0))) return false;
    // After a mark or a joiner, whether a grapheme goes on can depend on what came earlier.
    const auto kind = utf8proc_get_property(static_cast<utf8proc_int32_t>(seam.before))->boundclass;
    if (seam.after >= 0x80 && (kind == UTF8PROC_BOUNDCLASS_EXTEND || kind == UTF8PROC_BOUNDCLASS_ZWJ))
      return false;
    return breaks_grapheme(seam.before, seam.after, nullptr);
  }

  bool shifts_origins_after(char32_t first) const override {
    const auto rule = map_.shortest(to_utf8(first));
    return dialect_ == Dialect::kTokenizers && rule && rule->replacement.empty();
  }

 private:
  void map_longest_rules(const AlignedText& in, AlignedText& out) const {
    const std::string_view text = in.bytes;
    for (size_t position = 0; position < text.size();) {
      const size_t begin = position;
      if (const auto rule = map_.longest(text.substr(begin))) {
        position += rule->size;
        out.append(rule->replacement, in.origin(begin, position));
      } else {
        out.append(next_char(text, position), in.origin(begin));
      }
    }
  }

  // Hugging Face replaces a whole grapheme of under 6 bytes by the shortest rule that matches its start, and
  // maps any other a character at a time.
  std::vector<Edit> map_graphemes(std::string_view text) const {
    std::vector<Edit> edits;
    edits.reserve(text.size());
    utf8proc_int32_t state = 0;
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      char32_t last = next_char(text, end);
      if (last < 0x80 && is_kept_[last] && (end == text.size() || is_ascii(text[end]))) {
        edits.push_back({last});
        state = 0;
        continue;
      }
      const size_t first_end = end;
      while (end < text.size() && !breaks_grapheme(last, char_at(text, end), &state))
        last = next_char(text, end);
      if (end > first_end && end - begin < 6 && replace(text.substr(begin, end - begin), edits)) continue;
      for (size_t position = begin; position < end;) {
        const size_t start = position;
        const char32_t code = next_char(text, position);
        if (!replace(text.substr(start, position - start), edits)) edits.push_back({code});
      }
    }
    return edits;
  }

  // Characters are paired off in order, and the last one written uses up the rest. So those deleted at the
  // very start are never used up, and every later origin falls that many short, as it does in Hugging Face's.
  bool replace(std::string_view part, std::vector<Edit>& edits) const {
    const auto rule = map_.shortest(part);
    if (!rule) return false;
    auto unused = static_cast<int>(count_chars(part));
    for (size_t position = 0; position < rule->replacement.size();) {
      edits.push_back({next_char(rule->replacement, position), std::min(unused, 1)});
      unused -= edits.back().uses;
    }
    if (!edits.empty()) edits.back().uses += unused;
    return true;
  }

  CharMap map_;
  Dialect dialect_;
  std::array<bool, 256> is_kept_{};  // The printable ASCII that has no rule.
};

}  // namespace

Normalizers char_map_normalizers(std::string_view map, Dialect dialect) {
  if (map.empty()) return {};
  return {std::make_shared<CharMapNormalizer>(map, dialect)};
}

}  // namespace fuseline::tokenize
