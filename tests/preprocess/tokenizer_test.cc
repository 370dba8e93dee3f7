#include "preprocess/tokenizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <string>

#include "tests/preprocess/fails.h"

namespace fuseline {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

enum Id : int32_t { kPad, kUnk, kCls, kSep, kMask, kA, kB, kCafe, kPlural, kBang };
constexpr std::string_view kVocabulary = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\ncafe\n##s\n!\n";

std::string repeat(std::string_view unit, size_t count) {
  std::string result;
  for (size_t i = 0; i < count; ++i) result += unit;
  return result;
}

// A tokenizer.json with a small model and `more` members.
std::string json_with(const std::string& more) {
  return R"({"model": {"type": "WordPiece", "vocab": {"[UNK]": 0, "a": 1}}, )" + more + "}";
}

class TokenizerTest : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string name = ::testing::TempDir() + "tokenizer-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
    write("vocab.txt", kVocabulary);
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  void write(const char* name, std::string_view contents) { std::ofstream(folder_ / name) << contents; }
  Tokenizer load() const { return Tokenizer::from_folder(folder_); }

  std::filesystem::path folder_;
};

TEST_F(TokenizerTest, GivesSpellingsAndByteOffsets) {
  const Tokenizer tokenizer = load();
  const Encoding encoding = tokenizer.encode("CAFÉs 語[MASK]", {.details = true});
  EXPECT_THAT(encoding.ids, ElementsAre(kCls, kCafe, kPlural, kUnk, kMask, kSep));
  EXPECT_THAT(encoding.details,
              ElementsAre(FieldsAre("[CLS]", 0, 0, true, -1), FieldsAre("cafe", 0, 5, false, 0),
                          FieldsAre("##s", 5, 6, false, 0), FieldsAre("[UNK]", 7, 10, false, 1),
                          FieldsAre("[MASK]", 10, 16, false, 2), FieldsAre("[SEP]", 0, 0, true, -1)));
  EXPECT_EQ(tokenizer.vocabulary_size(), 10);
  EXPECT_EQ(tokenizer.special_token_count(), 2);
  EXPECT_EQ(tokenizer.special_token_count(true), 3);
}

TEST_F(TokenizerTest, EmptyTextsGiveTheTemplateAlone) {
  for (const std::string_view input : {"", " \t\n", "\u200b"}) {
    EXPECT_THAT(load().encode(input).ids, ElementsAre(kCls, kSep));
  }
}

TEST_F(TokenizerTest, ATextAtTheLimitIsNotCut) {
  EXPECT_FALSE(load().encode("a b  ", {.max_tokens = 4}).truncated);
  EXPECT_TRUE(load().encode("a b a", {.max_tokens = 4}).truncated);
  EXPECT_EQ(load().encode(repeat("a ", 5000), {.max_tokens = 4}).full_length, 0);
  EXPECT_EQ(load().encode(repeat("a ", 5000), {.max_tokens = 4, .count_all = true}).full_length, 5002);
}

TEST_F(TokenizerTest, APairLosesTokensFromItsLongerText) {
  const Encoding encoding =
      load().encode_pair("a a a a !", "b", {.max_tokens = 6, .side = TruncationSide::kLeft});
  EXPECT_THAT(encoding.ids, ElementsAre(kCls, kA, kBang, kSep, kB, kSep));
  EXPECT_THAT(encoding.type_ids, ElementsAre(0, 0, 0, 0, 1, 1));
}

TEST_F(TokenizerTest, TheOddTokenGoesToTheLongerOfTwoLongTexts) {
  const std::string longer = repeat("a ", 5001);
  const std::string shorter = repeat("b ", 5000);
  EXPECT_THAT(load().encode_pair(longer, shorter, {.max_tokens = 6}).ids,
              ElementsAre(kCls, kA, kA, kSep, kB, kSep));
  EXPECT_THAT(load().encode_pair(shorter, longer, {.max_tokens = 6}).ids,
              ElementsAre(kCls, kB, kSep, kA, kA, kSep));
}

// Quadratic work on any of these would take hours.
TEST_F(TokenizerTest, HugeTextsKeepTheirTrueEnds) {
  const Tokenizer tokenizer = load();
  for (const char* unit : {"!", "x", "語", " ", "[", "[MASK]", "\u0301\u0323", "\x01"}) {
    const std::string input = "a " + repeat(unit, 900'000) + " b";
    EXPECT_THAT(tokenizer.encode(input, {.max_tokens = 3}).ids, ElementsAre(kCls, kA, kSep));
    EXPECT_THAT(tokenizer.encode(input, {.max_tokens = 3, .side = TruncationSide::kLeft}).ids,
                ElementsAre(kCls, kB, kSep));
    EXPECT_EQ(tokenizer.encode(input).ids.rbegin()[1], kB);
  }
}

TEST_F(TokenizerTest, RefusesAWordOfOver8MiBOnlyIfItMustBeRead) {
  const std::string input = repeat("a ", 2000) + std::string(9 << 20, 'x');
  EXPECT_THAT(load().encode(input, {.max_tokens = 3}).ids, ElementsAre(kCls, kA, kSep));
  EXPECT_THAT([&] { load().encode(input); }, fails(Code::kInvalidArgument, "the most is 8388608"));
}

TEST_F(TokenizerTest, RefusesBrokenUnicode) {
  const Tokenizer tokenizer = load();
  // A bad byte, a surrogate, an overlong form, past U+10FFFF, a stray continuation, and a cut character.
  for (const std::string bad :
       {"\xff\xfe", "\xed\xa0\xbd", "\xc0\xaf", "\xf4\x90\x80\x80", "\x80", "\xe8\xaa"}) {
    EXPECT_THAT([&] { tokenizer.encode("go " + bad); }, fails(Code::kInvalidArgument, "UTF-8 at byte 3"));
  }
  EXPECT_THAT([&] { tokenizer.encode_pair("a", repeat("a ", 5000) + "\xff", {.max_tokens = 8}); },
              fails(Code::kInvalidArgument, "second text is not valid UTF-8 at byte 10000"));
}

TEST_F(TokenizerTest, RefusesALimitBelowTheSpecialTokens) {
  EXPECT_THAT(load().encode("a", {.max_tokens = 2}).ids, ElementsAre(kCls, kSep));
  EXPECT_THAT([&] { load().encode_pair("a", "b", {.max_tokens = 2}); },
              fails(Code::kInvalidArgument, "no room for the 3 special tokens"));
}

TEST_F(TokenizerTest, ReadsTheLengthAndSide) {
  EXPECT_EQ(load().model_max_length(), std::nullopt);
  write("tokenizer_config.json", R"({"model_max_length": 512, "truncation_side": "left"})");
  EXPECT_EQ(load().model_max_length(), 512);
  EXPECT_EQ(load().truncation_side(), TruncationSide::kLeft);
  write("tokenizer_config.json", R"({"model_max_length": 1000000000000000019884624838656})");
  EXPECT_EQ(load().model_max_length(), std::nullopt);
  EXPECT_EQ(load().truncation_side(), TruncationSide::kRight);
}

TEST_F(TokenizerTest, ReadsFilesWithAByteOrderMark) {
  write("vocab.txt", "\uFEFF" + std::string(kVocabulary));
  write("tokenizer_config.json", "\uFEFF{\"do_lower_case\": false}");
  EXPECT_THAT(load().encode("[PAD] A").ids, ElementsAre(kCls, kPad, kUnk, kSep));
}

TEST_F(TokenizerTest, NamesTheFileAndTheSettingAtFault) {
  const auto loading = [&] { load(); };
  write("tokenizer_config.json", R"({"do_lower_case": "yes"})");
  EXPECT_THAT(loading, fails(Code::kDataLoss, "tokenizer_config.json: do_lower_case: type must be boolean"));
  write("tokenizer_config.json", R"({"tokenizer_class": "BertJapaneseTokenizer"})");
  EXPECT_THAT(loading, fails(Code::kUnsupported, "BertJapaneseTokenizer"));
  write("tokenizer_config.json", R"({"cls_token": null})");
  EXPECT_THAT(loading, fails(Code::kDataLoss, "tokenizer_config.json: cls_token"));
  write("tokenizer_config.json", "{}");
  write("vocab.txt", "caf\xe9\n");
  EXPECT_THAT(loading, fails(Code::kDataLoss, "vocab.txt: not valid UTF-8 at byte 3"));
  write("vocab.txt", "");
  EXPECT_THAT(loading, fails(Code::kDataLoss, "lacks its unknown token \"[UNK]\""));
  std::filesystem::remove(folder_ / "vocab.txt");
  EXPECT_THAT(loading, fails(Code::kNotFound, "has no tokenizer.json or vocab.txt"));
  write("tokenizer.json", R"({"model": {"voc)");
  EXPECT_THAT(loading, fails(Code::kDataLoss, "tokenizer.json: parse error at line 1"));
}

TEST_F(TokenizerTest, NamesTheFilesThatAClassNeeds) {
  const auto loading = [&] { load(); };
  write("config.json", R"({"model_type": "roberta"})");
  EXPECT_THAT(loading, fails(Code::kNotFound, "has no tokenizer.json or vocab.json"));
  write("vocab.json", R"({"a": 0})");
  EXPECT_THAT(loading, fails(Code::kNotFound, "has no tokenizer.json or merges.txt"));
  write("merges.txt", "#version: 0.2\r\na b\r\n");
  EXPECT_THAT(loading, fails(Code::kDataLoss, R"(merges.txt: the merge of "a" and "b" needs "b")"));
  write("config.json", R"({"model_type": "gemma3_text"})");
  std::filesystem::remove(folder_ / "vocab.json");
  EXPECT_THAT(loading, fails(Code::kNotFound, "has no tokenizer.json;"));
  write("config.json", R"({"model_type": "siglip"})");
  EXPECT_THAT(loading, fails(Code::kNotFound, "has no spiece.model"));
  // What Git leaves without its extension for large files, and a file that ends between two pieces.
  for (const char* contents : {"version https://git-lfs.github.com/spec/v1\n", "\n\3\n\1a", ""}) {
    write("spiece.model", contents);
    EXPECT_THAT(loading, fails(Code::kDataLoss, "spiece.model: not a whole SentencePiece model"));
  }
}

TEST_F(TokenizerTest, DecodesAndLeavesOutIdsThatNoTokenHas) {
  const std::vector<int32_t> ids = {kCls, kCafe, kPlural, -1, 1000, kA, kBang, kSep};
  EXPECT_EQ(load().decode(ids, true), "cafes a!");
  EXPECT_EQ(load().decode(ids, false), "[CLS] cafes a! [SEP]");
  EXPECT_EQ(load().token_text(1000), "");
  EXPECT_EQ(load().token_id("##s"), kPlural);
  EXPECT_EQ(load().token_id("s"), std::nullopt);
}

TEST(TokenizerJsonTest, AnUnsupportedDecoderStopsOnlyDecoding) {
  const Tokenizer tokenizer = Tokenizer::from_json(json_with(R"("decoder": {"type": "CTC"})"));
  EXPECT_THAT(tokenizer.encode("a").ids, ElementsAre(1));
  EXPECT_THAT([&] { tokenizer.decode({}, false); }, fails(Code::kUnsupported, "decoder: type \"CTC\""));
}

TEST(TokenizerJsonTest, RefusesACharacterThatNoTokenCanStandFor) {
  const Tokenizer unigram = Tokenizer::from_json(R"({"model": {"vocab": [["a", -1.0]]}})");
  EXPECT_THAT([&] { unigram.encode("aé"); }, fails(Code::kInvalidArgument, "lacks U+00E9"));
  const Tokenizer bpe =
      Tokenizer::from_json(R"({"model": {"vocab": {"a": 0}, "merges": [], "unk_token": "?"}})");
  EXPECT_THAT([&] { bpe.encode("aé"); }, fails(Code::kInvalidArgument, "its unknown token \"?\""));
}

TEST(TokenizerJsonTest, RefusesUnsupportedPartsByName) {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"model": {"type": "WordLevel"}})", "model: type \"WordLevel\""},
      {R"({"model": {"vocab": {}, "merges": [], "dropout": 0.1}})", "model: dropout"},
      {json_with(R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}]})"),
       "normalizer: type \"NFKC\""},
      {json_with(R"("pre_tokenizer": {"type": "UnicodeScripts"})"), "pre_tokenizer: type \"UnicodeScripts\""},
      {json_with(R"("post_processor": {"type": "Other"})"), "post_processor: type \"Other\""},
  };
  for (const auto& [json, message] : cases) {
    EXPECT_THAT([&] { Tokenizer::from_json(json); }, fails(Code::kUnsupported, message));
  }
}

TEST(TokenizerJsonTest, RefusesDamage) {
  const std::pair<std::string, const char*> cases[] = {
      {"[]", "expected a JSON object"},
      {"{}", "expected a \"model\" object"},
      {R"({"model": {"type": "WordPiece", "vocab": {"[UNK]": -1}}})", "vocab: expected an id"},
      {R"({"model": {"type": "WordPiece", "vocab": {"[UNK]": 4294967296}}})", "but found 4294967296"},
      {R"({"model": {"type": "WordPiece", "vocab": {"[UNK]": 0, "a": 0}}})", "both have id 0"},
      {json_with(R"("added_tokens": [{"id": 2}])"), "added_tokens: key 'content' not found"},
      {R"({"model": {"vocab": {"a": 0, "b": 1}, "merges": ["a b"]}})",
       "needs \"ab\", which the vocabulary lacks"},
      {R"({"model": {"vocab": {"a": 0}, "merges": ["a a a"]}})", "merges: expected two tokens"},
      {R"({"model": {"vocab": [["a", -1.0]], "unk_id": 1}})", "the unknown token has id 1, but there are 1"},
      {R"({"model": {"vocab": [["a"]]}})", "model: vocab: array index 1"},
      {json_with(R"("normalizer": {"type": "Replace", "pattern": {"Regex": "(a"}, "content": ""})"),
       "\"(a\" is malformed"},
      {json_with(R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "/wAAAA=="})"),
       "claims a trie of 255"},
      {json_with(R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "?"})"), "not in base 64"},
      {json_with(R"("pre_tokenizer": {"type": "Metaspace", "replacement": ""})"), "expected one character"},
      {R"({"model": {"type": "WordPiece", "vocab": {}, "max_input_chars_per_word": 1e308}})",
       "max_input_chars_per_word: expected a whole number"},
      {json_with(R"("decoder": {"type": "Strip", "content": " ", "start": -1.5, "stop": 0})"),
       "expected a whole number"},
      {repeat("[", 100'000), "nested more than"},
  };
  for (const auto& [json, message] : cases) {
    EXPECT_THAT([&] { Tokenizer::from_json(json); }, fails(Code::kDataLoss, message));
  }
}

}  // namespace
}  // namespace fuseline
