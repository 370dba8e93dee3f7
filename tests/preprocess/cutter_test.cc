// That cuts change no token is tested against transformers. This tests that they are found.
#include "preprocess/text/cutter.h"

#include <gtest/gtest.h>

#include <string>

namespace fuseline::tokenize {
namespace {

constexpr std::string_view kEnglish = "The dog isn't listening. ";
constexpr std::string_view kChinese = "一个男人在弹吉他。";
constexpr std::string_view kHindi = "हिन्दी में लिखें ";

Vocabulary chars_of(std::string_view text) {
  std::vector<Vocabulary::Entry> entries;
  for (size_t position = 0; position < text.size();) {
    entries.push_back({to_utf8(next_char(text, position)), static_cast<int32_t>(entries.size())});
  }
  return Vocabulary(std::move(entries));
}

// How much of a long text that repeats `unit` is read first.
size_t first_chunk(const Stages& stages, std::string_view unit, bool backwards) {
  std::string text;
  while (text.size() < 100 * kChunkBytes) text += unit;
  const AddedTokenMatcher matcher(stages.added_tokens);
  const std::optional<Cut> cut = Cutter(stages, matcher, backwards).find(text);
  if (!cut) return text.size();
  return backwards ? text.size() - cut->position : cut->position;
}

TEST(CutterTest, CutsOrdinaryTextNearEitherEnd) {
  const ModelPtr bpe = bpe_model(chars_of("▁g一。ह"), {}, {});
  const ModelPtr word_ends = bpe_model(chars_of(""), {}, {.end_suffix = "</w>"});
  const std::pair<const char*, Stages> families[] = {
      {"BERT", {{}, {bert_normalizer({})}, {bert_pre_tokenizer()}, word_ends}},
      {"ModernBERT",
       {{{.content = "  ", .normalized = true}}, {nfc_normalizer()}, byte_level_pre_tokenizers({}), bpe}},
      {"Qwen",
       {{},
        {nfc_normalizer()},
        {split_pre_tokenizer(Pattern::regex(kQwenWords), SplitBehavior::kIsolated)},
        bpe}},
      {"CLIP",
       {{},
        {nfc_normalizer(), replace_normalizer(Pattern::regex(R"(\s+)"), " "), lower_case_normalizer()},
        {split_pre_tokenizer(Pattern::regex(kClipWords), SplitBehavior::kRemoved, true)},
        word_ends}},
      {"Gemma", {{}, {replace_normalizer(Pattern::literal(" "), "▁")}, {}, bpe}},
  };
  for (const auto& [name, stages] : families) {
    for (const std::string_view unit : {kEnglish, kChinese, kHindi}) {
      for (const bool backwards : {false, true}) {
        EXPECT_LT(first_chunk(stages, unit, backwards), kChunkBytes + 100)
            << name << ' ' << unit << backwards;
      }
    }
  }
}

TEST(CutterTest, CutsInsideAUnigramWordOnlyForwards) {
  const Stages stages{.pre_tokenizers = {whitespace_split_pre_tokenizer(), metaspace_pre_tokenizer({})},
                      .model = unigram_model({{"<unk>", 0.0}, {"。", -1.0}}, {.unknown_id = 0})};
  EXPECT_LT(first_chunk(stages, kEnglish, true), kChunkBytes + 100);
  EXPECT_LT(first_chunk(stages, kChinese, false), kChunkBytes + 100);
  EXPECT_GE(first_chunk(stages, kChinese, true), 100 * kChunkBytes);
}

}  // namespace
}  // namespace fuseline::tokenize
