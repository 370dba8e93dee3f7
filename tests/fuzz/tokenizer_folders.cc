#include "tests/fuzz/tokenizer_folders.h"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "preprocess/text/byte_level.h"
#include "preprocess/text/unicode.h"
#include "tests/fuzz/target.h"

namespace fuseline::fuzz {
namespace {

std::string packed_file(std::string_view name, std::string_view contents) {
  return text("\n%% {}\n{}", name, contents);
}

std::string settings_for(std::string_view kind, std::string_view more = R"("model_max_length": 64)") {
  return packed_file("tokenizer_config.json", text(R"({{"tokenizer_class": "{}", {}}})", kind, more));
}

// SentencePiece's compiled rules: a double-array trie, in which a node's children lie at `base ^ byte`.
class CharMapWriter {
 public:
  using Rules = std::map<std::string, std::string>;

  std::string write(const Rules& rules) && {
    add_children(0, rules);
    std::string map = little_endian(4 * (units_.rbegin()->first + 1), 4);
    for (uint32_t i = 0, last = units_.rbegin()->first; i <= last; ++i) map += little_endian(units_[i], 4);
    return map + replacements_;
  }

 private:
  void add_children(uint32_t node, const Rules& rules) {
    std::map<uint8_t, Rules> children;  // Under 0, the rule that ends here.
    for (const auto& [from, to] : rules) children[from[0]][from.substr(from.empty() ? 0 : 1)] = to;
    uint32_t base = 1;
    const auto is_taken = [&](const auto& child) { return units_.contains(base ^ child.first); };
    while (bases_.contains(base) || std::ranges::any_of(children, is_taken)) ++base;
    bases_.insert(base);
    units_[node] |= (node ^ base) << 10 | (children.contains(0) ? 0x100 : 0);
    for (const auto& [byte, rest] : children) units_[base ^ byte] = byte;
    for (const auto& [byte, rest] : children) {
      if (byte != 0) {
        add_children(base ^ byte, rest);
      } else {
        units_[base] = 1U << 31 | replacements_.size();
        replacements_ += rest.at("") + '\0';
      }
    }
  }

  std::map<uint32_t, uint32_t> units_ = {{0, 0}};
  std::set<uint32_t> bases_;
  std::string replacements_;
};

std::string char_map() {
  return CharMapWriter().write({{"\t", " "}, {"ﬁ", "fi"}, {"e\u0301", "é"}, {"\u200B", ""}, {"…", "..."}});
}

std::string sentencepiece_model() {
  const auto field = [](int number, const std::string& bytes) {
    std::string out(1, static_cast<char>(number << 3 | 2));
    size_t size = bytes.size();
    for (; size >= 0x80; size >>= 7) out += static_cast<char>(size | 0x80);
    return out + static_cast<char>(size) + bytes;
  };
  enum Type : uint8_t { kNormal = 1, kUnknown = 2, kControl = 3 };
  std::string model;
  float score = 0;
  for (const std::string piece : {"<s>", "</s>", "<unk>", "▁", "▁a", "a", "b", "ab", "é", "fi", "語", "."}) {
    const Type type = piece == "<unk>" ? kUnknown : piece[0] == '<' ? kControl : kNormal;
    model += field(1, field(1, piece) + '\x15' + little_endian(std::bit_cast<uint32_t>(score -= 0.75F), 4) +
                          '\x18' + static_cast<char>(type));
  }
  return model + field(2, "\x18\1") + field(3, field(2, char_map()) + "\x18\1");
}

// Every byte, and a few merged tokens.
std::string byte_vocabulary() {
  std::string entries = R"("Ġa": 256, "ab": 257, "Ġab": 258, "a</w>": 259, "b</w>": 260, "ĠĠ": 261,
      "<|endoftext|>": 262)";
  for (int byte = 0; byte < 256; ++byte) {
    const std::string spelling = tokenize::to_utf8(tokenize::kByteChars[byte]);
    entries += text(R"(,"{}{}":{})", byte == '"' || byte == '\\' ? "\\" : "", spelling, byte);
  }
  return text("{{{}}}", entries);
}

constexpr std::string_view kWordPieceJson = R"({
  "added_tokens": [{"id": 1, "content": "[CLS]", "special": true},
    {"id": 9, "content": "Blue door", "single_word": true, "lstrip": true, "rstrip": true, "normalized": true}],
  "normalizer": {"type": "BertNormalizer", "clean_text": true, "strip_accents": null, "lowercase": true},
  "pre_tokenizer": {"type": "BertPreTokenizer"},
  "model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
    "max_input_chars_per_word": 20,
    "vocab": {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "a": 3, "##b": 4, "##a": 5, "e": 6, "語": 7, ".": 8}},
  "post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "C", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
    "special_tokens": {"C": {"ids": [1, 2], "tokens": ["[CLS]", "[SEP]"]}}},
  "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
  "truncation": {"direction": "Left"}, "padding": {"pad_token": "[SEP]"}})";

constexpr std::string_view kBpeJson = R"({
  "added_tokens": [{"id": 11, "content": "<mask>", "special": true, "lstrip": true}],
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFD"}, {"type": "StripAccents"},
    {"type": "Lowercase"}, {"type": "Strip", "strip_left": true, "strip_right": false}, {"type": "NFC"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Whitespace"},
    {"type": "Split", "pattern": {"Regex": "\\d+"}, "behavior": "MergedWithNext", "invert": false}]},
  "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true, "dropout": null,
    "ignore_merges": false, "continuing_subword_prefix": "", "end_of_word_suffix": "",
    "vocab": {"<unk>": 0, "▁": 1, "a": 2, "b": 3, "ab": 4, "▁ab": 5, "aa": 6, "<0xC3>": 7, "<0xA9>": 8,
      "<s>": 9, "</s>": 10},
    "merges": [["a", "b"], "▁ ab", "a a"]},
  "post_processor": {"type": "BertProcessing", "cls": ["<s>", 9], "sep": ["</s>", 10]},
  "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 1}]}})";

constexpr std::string_view kByteLevelJson = R"({
  "added_tokens": [{"id": 8, "content": "  ", "normalized": true}, {"id": 9, "content": "<m>", "lstrip": true}],
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": true, "use_regex": true},
  "model": {"vocab": {"a": 0, "b": 1, "Ġ": 2, "Ġa": 3, "Ã": 4, "©": 5, "<s>": 6, "</s>": 7}, "merges": ["Ġ a"]},
  "post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel", "trim_offsets": false},
    {"type": "RobertaProcessing", "cls": ["<s>", 6], "sep": ["</s>", 7], "trim_offsets": true}]},
  "decoder": {"type": "ByteLevel"}})";

std::string unigram_json() {
  return R"({
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled", "precompiled_charsmap": ")" +
         absl::Base64Escape(char_map()) + R"("},
    {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}]},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"},
    {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true}]},
  "model": {"type": "Unigram", "unk_id": 0, "byte_fallback": false, "vocab": [["<unk>", 0.0], ["▁", -1.5],
    ["a", -2.25], ["b", -2.5], ["▁a", -3.0], ["ab", -4.75], ["fi", -5.0], ["é", -6.0], [".", -2.0]]},
  "decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}})";
}

}  // namespace

std::vector<std::string> tokenizer_folders() {
  const std::string bytes = packed_file("vocab.json", byte_vocabulary()) +
                            packed_file("merges.txt", "#version: 0.2\nĠ a\na b\nĠa b\nĠ Ġ\n");
  const std::string words = packed_file("vocab.txt", "[UNK]\n[CLS]\n[SEP]\na\n##b\n##a\n語\n.\n");
  const std::string pieces = sentencepiece_model();
  return {
      packed_file("tokenizer.json", kWordPieceJson),
      packed_file("tokenizer.json", kBpeJson),
      packed_file("tokenizer.json", kByteLevelJson),
      packed_file("tokenizer.json", unigram_json()),
      packed_file("config.json", R"({"model_type": "bert"})") + words +
          packed_file("special_tokens_map.json", R"({"mask_token": {"content": "[M]", "lstrip": true}})") +
          packed_file("added_tokens.json", R"({"new word": 8})"),
      settings_for("MPNetTokenizerFast", R"("do_lower_case": false, "clean_up_tokenization_spaces": true,
          "added_tokens_decoder": {"8": {"content": "<s>", "special": true}}, "truncation_side": "left",
          "extra_special_tokens": {"image_token": "<i>"}, "model_input_names": ["token_type_ids"])") +
          words,
      settings_for("RobertaTokenizer", R"("add_prefix_space": true, "trim_offsets": true)") + bytes,
      settings_for("Qwen2Tokenizer", R"("add_eos_token": true, "additional_special_tokens": ["<x>"])") +
          bytes,
      settings_for("CLIPTokenizer", R"("split_special_tokens": true)") + bytes,
      settings_for("GemmaTokenizer") + packed_file("tokenizer.json", kBpeJson),
      settings_for("XLMRobertaTokenizer") + packed_file("sentencepiece.bpe.model", pieces),
      settings_for("CamembertTokenizer") + packed_file("tokenizer.json", unigram_json()),
      settings_for("T5Tokenizer", R"("extra_ids": 2)") + packed_file("spiece.model", pieces),
      settings_for("SiglipTokenizer") + packed_file("spiece.model", pieces),
  };
}

void unpack_tokenizer(std::string_view packed, const tiny::Folder& folder) {
  constexpr std::array<std::string_view, 10> kNames = {"tokenizer.json",
                                                       "tokenizer_config.json",
                                                       "special_tokens_map.json",
                                                       "added_tokens.json",
                                                       "config.json",
                                                       "vocab.txt",
                                                       "vocab.json",
                                                       "sentencepiece.bpe.model",
                                                       "spiece.model",
                                                       "merges.txt"};
  for (const auto& file : std::filesystem::directory_iterator(folder.path())) std::filesystem::remove(file);
  while (!packed.empty()) {
    std::string_view contents = take_until(packed, "\n%% ");
    const std::string name(take_until(contents, "\n"));
    if (std::ranges::count(kNames, name) > 0) folder.write(name, contents);
  }
}

}  // namespace fuseline::fuzz
