// Text calls: limits, prompts, token ids, routing and replies.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "tests/engine/rig.h"

namespace fuseline::tiny {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::StartsWith;

float length_of(const std::vector<float>& vector) {
  return std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.F));
}

auto token(std::string_view text, uint32_t begin, uint32_t end, bool special) {
  return FieldsAre(text, begin, end, special, testing::_);
}

class Text : public testing::Test {
 protected:
  Text() { write_bert(folder_); }

  std::vector<float> vector_of(CallInput input, Request request = {}) {
    request.inputs = {input};
    const EmbedReply reply = rig_.embed(request);
    EXPECT_EQ(describe(reply.status), "ok");
    return reply.vectors;
  }
  std::string refusal(Request request) { return describe(rig_.embed(std::move(request)).status); }
  std::string loading(const std::string& name, const ModelOptions& options = {}) {
    return outcome([&] { rig_.load(name, folder_, options); });
  }

  Folder folder_;
  Rig rig_;
};

TEST_F(Text, TheLimitComesFromTheMostSpecificPlace) {
  EXPECT_EQ(rig_.load("positions", folder_).max_input_tokens, kPositions);
  folder_.write("tokenizer_config.json", R"({"model_max_length": 12})");
  EXPECT_EQ(rig_.load("tokenizer", folder_).max_input_tokens, 12);
  write_modules(folder_, {"Pooling"});
  folder_.write("sentence_bert_config.json", R"({"max_seq_length": 16})");
  EXPECT_EQ(rig_.load("modules", folder_).max_input_tokens, 16);
  EXPECT_EQ(rig_.load("flag", folder_, {.max_input_tokens = 20}).max_input_tokens, 20);
  folder_.write("sentence_bert_config.json", R"({"max_seq_length": 999})");
  EXPECT_EQ(rig_.load("capped", folder_).max_input_tokens, kPositions);
}

TEST_F(Text, AFailedLoadNamesTheModelAndLeavesTheEngineUsable) {
  EXPECT_EQ(loading("m", {.max_input_tokens = 25}),
            "invalid_argument: cannot load m: --max-input-tokens is 25, but the model has only 24 positions");
  EXPECT_THAT(loading("m", {.max_input_tokens = 2}), HasSubstr("leaves no room for text"));
  EXPECT_THAT(loading("m", {.max_batch_tokens = -1}), HasSubstr("--max-batch-tokens is -1"));
  EXPECT_THAT(loading("m", {.precision = "fp4"}), AllOf(StartsWith("invalid_argument"), HasSubstr("fp32")));
  folder_.write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\nc\nd\ne\nf\ng\nh\n");
  EXPECT_THAT(loading("m"), HasSubstr("has 13 tokens, but vocab_size in config.json is only 12"));
  Tensors tensors = bert_tensors();
  tensors["encoder.layer.0.output.dense.bias"].values[3] = NAN;
  write_bert(folder_, {}, tensors);
  EXPECT_THAT(loading("m"), AllOf(StartsWith("data_loss"), HasSubstr("not finite")));

  write_bert(folder_);
  EXPECT_EQ(loading("m"), "ok");
  EXPECT_THAT(loading("m"), HasSubstr("NAME=MODEL"));
  EXPECT_EQ(vector_of(TextInput{"cat"}).size(), kHidden);
}

TEST_F(Text, AFewTokensWithoutARowFailOnlyTheirCalls) {
  Tensors tensors = bert_tensors();
  tensors["embeddings.word_embeddings.weight"] = {{100, kHidden},
                                                  std::vector<float>(size_t{100} * kHidden, 1)};
  write_bert(folder_, {{"vocab_size", "100"}}, tensors);
  std::string vocabulary = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n";
  for (int id = 5; id <= 100; ++id) vocabulary += text("w{}\n", id);
  folder_.write("vocab.txt", vocabulary);
  rig_.load("m", folder_);
  EXPECT_EQ(refusal({.inputs = {TextInput{"w99 w100"}}}),
            "invalid_argument: input 0 has token id 100 at position 2, but those of m run from 0 to 99");
  EXPECT_EQ(vector_of(TextInput{"w99"}).size(), kHidden);
}

TEST_F(Text, LongInputsAreCutOrRefused) {
  rig_.load("m", folder_, {.max_input_tokens = 4});
  const std::string huge = "blue door " + repeated("a ", 100'000) + "cat river";
  const std::vector<CallInput> inputs = {TextInput{"blue door"}, TextInput{huge}, TextInput{""}};
  EXPECT_THAT(rig_.embed({.inputs = inputs}).inputs,
              ElementsAre(FieldsAre(4, false), FieldsAre(4, true), FieldsAre(2, false)));
  EXPECT_EQ(refusal({.inputs = inputs, .truncate = false}),
            "invalid_argument: input 1 has 100006 tokens, but m takes 4; allow truncation, or shorten it");

  const std::vector<int32_t> ids = {kCls, kBlue, kDoor, kA, kCat, kRiver, kSep};
  for (const CallInput& input : std::vector<CallInput>{TextInput{huge}, TokenInput{ids}}) {
    EXPECT_EQ(vector_of(input), vector_of(TextInput{"blue door"}));
    EXPECT_EQ(vector_of(input, {.side = TruncationSide::kLeft}), vector_of(TextInput{"cat river"}));
  }
  EXPECT_THAT(refusal({.inputs = {TokenInput{ids}}, .truncate = false}), HasSubstr("input 0 has 7 tokens"));
}

TEST_F(Text, APairIsItsIdsAndTypes) {
  rig_.load("m", folder_);
  const std::vector<int32_t> ids = {kCls, kBlue, kSep, kDoor, kSep};
  const std::vector<int32_t> types = {0, 0, 0, 1, 1};
  EXPECT_EQ(vector_of(PairInput{"blue", "door"}), vector_of(TokenInput{ids, types}));
  EXPECT_NE(vector_of(PairInput{"blue", "door"}), vector_of(TokenInput{ids}));
}

TEST_F(Text, BadInputsAreNamedAndNeverReachTheDevice) {
  rig_.load("m", folder_);
  const std::vector<int32_t> high = {kCls, kVocabulary};
  const std::vector<int32_t> negative = {-1};
  const std::vector<int32_t> one = {kA};
  const std::vector<std::pair<CallInput, std::string>> cases = {
      {TokenInput{high}, "input 1 has token id 12 at position 1, but those of m run from 0 to 11"},
      {TokenInput{negative}, "input 1 has token id -1"},
      {TokenInput{}, "input 1 has no tokens"},
      {TokenInput{one, one}, "input 1 has type id 5"},
      {TokenInput{one, high}, "input 1 has 1 token ids but 2 type ids"},
      {TextInput{"go \xff\xfe"}, "input 1: "},
      {ImageInput{"x"}, "input 1 is an image"},
      {std::monostate(), "input 1 holds nothing"},
  };
  for (const auto& [input, cause] : cases) {
    EXPECT_THAT(refusal({.inputs = {TextInput{"cat"}, input}}), StartsWith("invalid_argument: " + cause));
  }
  EXPECT_THAT(refusal({}), HasSubstr("the call has no inputs"));
  EXPECT_EQ(rig_.device.sequences, 0);
  EXPECT_EQ(vector_of(TextInput{"cat"}).size(), kHidden);
}

TEST_F(Text, NormalizeFollowsTheModelUnlessTheCallSays) {
  rig_.load("plain", folder_);
  write_modules(folder_, {"Pooling", "Normalize"});
  rig_.load("unit", folder_);
  const auto embed = [&](const char* model, std::optional<bool> normalize) {
    return rig_.embed({.model = model, .inputs = {TextInput{"cat"}}}, {normalize}).vectors;
  };
  EXPECT_NEAR(length_of(embed("unit", {})), 1, 1e-6);
  EXPECT_GT(length_of(embed("plain", {})), 2);
  EXPECT_EQ(embed("plain", true), embed("unit", {}));
  EXPECT_EQ(embed("unit", false), embed("plain", {}));
}

TEST_F(Text, PromptsGoBeforeTheText) {
  write_modules(folder_, {"Pooling"});
  folder_.write("config_sentence_transformers.json",
                R"({"prompts": {"q": "query: ", "sky": "blue "}, "default_prompt_name": "q"})");
  rig_.load("m", folder_);
  EXPECT_EQ(vector_of(TextInput{"cat"}), vector_of(TextInput{"query: cat"}, {.prompt_name = ""}));
  EXPECT_EQ(vector_of(TextInput{"cat"}, {.prompt_name = "sky"}),
            vector_of(TextInput{"blue cat"}, {.prompt_name = ""}));
  EXPECT_EQ(refusal({.inputs = {TextInput{"cat"}}, .prompt_name = "x"}),
            "invalid_argument: m has no prompt called \"x\"; it has document, q, query, sky");
  EXPECT_EQ(refusal({.inputs = {TextInput{"a\xff"}}}),
            refusal({.inputs = {TextInput{"a\xff"}}, .prompt_name = ""}));

  const TokenizeReply reply =
      rig_.tokenize({.inputs = {PairInput{"a cat", "blue door"}}, .prompt_name = "sky"});
  EXPECT_THAT(reply.encodings.at(0).details,
              ElementsAre(token("[CLS]", 0, 0, true), token("blue", 0, 0, false), token("a", 0, 1, false),
                          token("cat", 2, 5, false), token("[SEP]", 0, 0, true), token("blue", 0, 4, false),
                          token("door", 5, 9, false), token("[SEP]", 0, 0, true)));
}

TEST_F(Text, OptionsReplaceTheDefaultPrompt) {
  write_modules(folder_, {"Pooling"});
  folder_.write("config_sentence_transformers.json",
                R"({"prompts": {"q": "query: ", "sky": "blue "}, "default_prompt_name": "q"})");
  rig_.load("named", folder_, {.default_prompt_name = "sky"});
  rig_.load("given", folder_, {.default_prompt = "blue "});
  rig_.load("none", folder_, {.default_prompt = ""});
  EXPECT_THROW(rig_.load("absent", folder_, {.default_prompt_name = "x"}), Error);
  EXPECT_THROW(rig_.load("both", folder_, {.default_prompt = "", .default_prompt_name = "q"}), Error);
  const auto expected = vector_of(TextInput{"blue cat"}, {.model = "none"});
  EXPECT_EQ(vector_of(TextInput{"cat"}, {.model = "named"}), expected);
  EXPECT_EQ(vector_of(TextInput{"cat"}, {.model = "given"}), expected);
  EXPECT_EQ(vector_of(TextInput{"blue cat"}, {.model = "given", .prompt_name = ""}), expected);
}

TEST_F(Text, TokenizeCutsOnlyIfAsked) {
  rig_.load("m", folder_, {.max_input_tokens = 3});
  const std::vector<CallInput> inputs = {TextInput{"Blue door"}};
  const TokenizeReply cut = rig_.tokenize({.inputs = inputs});
  EXPECT_THAT(cut.encodings.at(0).ids, ElementsAre(kCls, kBlue, kSep));
  EXPECT_THAT(cut.inputs, ElementsAre(FieldsAre(3, true)));
  EXPECT_THAT(rig_.tokenize({.inputs = inputs, .truncate = false}).encodings.at(0).ids,
              ElementsAre(kCls, kBlue, kDoor, kSep));
  EXPECT_THAT(rig_.tokenize({.inputs = inputs}, {.add_special_tokens = false}).encodings.at(0).ids,
              ElementsAre(kBlue, kDoor));
  EXPECT_THAT(rig_.tokenize({.inputs = {TokenInput{}}}).status.message, HasSubstr("is token ids already"));
  EXPECT_EQ(rig_.device.sequences, 0);
}

TEST_F(Text, ALargeCallIsSplitAndRejoinedInOrder) {
  rig_.load("m", folder_, {.max_batch_tokens = 20});
  std::vector<std::string> texts;
  for (int words = 0; words <= kPositions - 2; ++words) texts.push_back(repeated("river ", words));
  Request request;
  std::vector<float> expected;
  for (size_t i = 0; i < 200; ++i) {
    request.inputs.emplace_back(TextInput{texts[i % texts.size()]});
    const std::vector<float> alone = vector_of(request.inputs.back());
    expected.insert(expected.end(), alone.begin(), alone.end());
  }
  const EmbedReply reply = rig_.embed(request);
  EXPECT_EQ(reply.vectors, expected);
  EXPECT_GT(reply.timings.compute.count(), 0);
  EXPECT_GE(reply.timings.total, reply.timings.queue + reply.timings.compute);
  // Some inputs are longer than a batch, and those ran alone.
  for (const SeenBatch& batch : rig_.batches()) EXPECT_TRUE(batch.tokens <= 20 || batch.sequences == 1);
}

TEST_F(Text, CallsFindTheirModel) {
  const ModelInfo& first = rig_.load("first", folder_);
  const ModelInfo& second = rig_.load("second", folder_);
  write_bert(folder_, {{"architectures", "[\"BertForSequenceClassification\"]"}});
  const ModelInfo& texts = rig_.load("texts", folder_);
  write_vit(folder_);
  const ModelInfo& images = rig_.load("images", folder_);

  const std::vector<CallInput> cat = {TextInput{"cat"}};
  EXPECT_EQ(rig_.embed({.model = "first", .inputs = cat}).model, &first);
  EXPECT_EQ(rig_.embed({.model = "owner/second", .inputs = cat}).model, &second);
  EXPECT_EQ(rig_.classify({.inputs = cat}).model, &texts);
  EXPECT_EQ(rig_.classify({.inputs = {ImageInput{"x"}}}).model, &images);
  EXPECT_THAT(refusal({.inputs = cat}), HasSubstr("name one of first, second"));
  EXPECT_EQ(refusal({.model = "third", .inputs = cat}),
            "not_found: no model is called \"third\"; this server has first, second, texts, images");
  EXPECT_THAT(refusal({.model = "a" + repeated("語", 5000), .inputs = cat}),
              HasSubstr("\"a" + repeated("語", 33) + "...\""));
  EXPECT_EQ(refusal({.model = "texts", .inputs = cat}),
            "invalid_argument: texts cannot embed; it can classify text");
  EXPECT_THAT(rig_.tokenize({.model = "images", .inputs = cat}).status.message, HasSubstr("cannot tokenize"));
}

TEST_F(Text, ClassesComeBestFirstWithSoftmaxScores) {
  write_bert(folder_, {{"architectures", "[\"BertForSequenceClassification\"]"}});
  EXPECT_THAT(rig_.load("m", folder_).labels, ElementsAre("tench", "hen", "otter"));
  const Request request{.inputs = {TextInput{"cat"}, PairInput{"blue", "door"}}};
  const std::vector<Prediction> logits =
      rig_.classify(request, {.top_k = 99, .raw_scores = true}).predictions;
  const ClassifyReply best = rig_.classify(request, {.top_k = 1});
  ASSERT_EQ(logits.size(), 2 * kLabels);
  ASSERT_EQ(best.predictions.size(), 2);
  for (size_t i = 0; i < 2; ++i) {
    const auto row = std::span(logits).subspan(i * kLabels, kLabels);
    EXPECT_TRUE(std::ranges::is_sorted(row, std::greater(), &Prediction::score));
    float sum = 0;
    for (const Prediction& logit : row) sum += std::exp(logit.score);
    EXPECT_EQ(best.predictions[i].index, row[0].index);
    EXPECT_NEAR(best.predictions[i].score, std::exp(row[0].score) / sum, 1e-6);
  }
  EXPECT_THAT(rig_.classify(request, {.top_k = -1}).status.message, HasSubstr("top_k is -1"));
}

}  // namespace
}  // namespace fuseline::tiny
