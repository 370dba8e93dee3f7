// Rerank and Tag, and the way from tokens to entities.
#include <gmock/gmock.h>

#include <cmath>

#include "engine/entities.h"
#include "tests/engine/rig.h"

namespace fuseline::tiny {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

class Labels : public testing::Test {
 protected:
  void load(const std::string& name, std::string_view head, const Fields& labels,
            const ModelOptions& options = {}) {
    Tensors tensors = bert_tensors();
    add_linear(tensors, "classifier", static_cast<int>(labels.size()), kHidden);
    write_bert(folder_,
               {{"architectures", text("[\"BertFor{}Classification\"]", head)}, {"id2label", json(labels)}},
               tensors);
    rig_.load(name, folder_, options);
  }
  void load_reranker(const ModelOptions& options = {}) {
    load("ranker", "Sequence", {{"0", "\"fit\""}}, options);
  }
  void load_tagger() { load("tagger", "Token", {{"0", "\"B-A\""}, {"1", "\"B-B\""}}); }

  Folder folder_;
  Rig rig_;
};

TEST_F(Labels, RanksAreSortedAndEqualsKeepTheirOrder) {
  load_reranker({.max_batch_tokens = 8});
  const Request request{.inputs = {PairInput{"cat", "blue door"}, PairInput{"cat", "a river"},
                                   PairInput{"cat", "blue door"}, PairInput{"cat", ""}}};
  const std::vector<Prediction> logits = rig_.classify(request, {.raw_scores = true}).predictions;
  const std::vector<Prediction> ranks = rig_.rerank(request, {.top_n = 99, .raw_scores = true}).ranks;
  ASSERT_THAT(ranks, SizeIs(4));
  EXPECT_TRUE(std::ranges::is_sorted(ranks, std::greater(), &Prediction::score));
  for (const Prediction& rank : ranks) EXPECT_EQ(rank.score, logits.at(rank.index).score);
  EXPECT_EQ(std::ranges::find(ranks, 0, &Prediction::index) + 1,
            std::ranges::find(ranks, 2, &Prediction::index));
  EXPECT_THAT(rig_.rerank(request, {.top_n = 1}).ranks,
              ElementsAre(FieldsAre(ranks[0].index, FloatNear(1 / (1 + std::exp(-ranks[0].score)), 1e-6F))));
}

TEST_F(Labels, APairLosesTokensFromEitherEndOfItsLongerText) {
  load_reranker({.max_input_tokens = 6});
  const auto score = [&](std::string_view document, TruncationSide side) {
    return rig_.rerank({.inputs = {PairInput{"cat", document}}, .side = side}).ranks.at(0).score;
  };
  EXPECT_EQ(score("blue door a river", TruncationSide::kRight), score("blue door", TruncationSide::kRight));
  EXPECT_EQ(score("blue door a river", TruncationSide::kLeft), score("a river", TruncationSide::kRight));
  EXPECT_NE(score("blue door", TruncationSide::kRight), score("a river", TruncationSide::kRight));
}

TEST_F(Labels, EachTaskTakesItsOwnModelsAndInputs) {
  load_reranker();
  load_tagger();
  const std::vector<CallInput> both = {PairInput{"a", "cat"}, TextInput{"cat"}};
  EXPECT_THAT(rig_.rerank({.inputs = both}).status.message, HasSubstr("input 1 is not a pair"));
  EXPECT_THAT(rig_.tag({.inputs = both}).status.message, HasSubstr("input 0 is not a single text"));
  EXPECT_THAT(rig_.rerank({.inputs = {both[0]}}, {.top_n = -1}).status.message, HasSubstr("top_n is -1"));
  EXPECT_EQ(rig_.tag({.model = "ranker", .inputs = both}).status.message,
            "ranker cannot tag; it can rerank and classify text");
  EXPECT_EQ(rig_.rerank({.model = "tagger", .inputs = both}).status.message,
            "tagger cannot rerank; it can tag text");
  EXPECT_EQ(rig_.device.sequences, 0);
}

TEST_F(Labels, ARerankerClassifiesUnaskedOnlyWhereNoOtherModelDoes) {
  load_reranker();
  load("moods", "Sequence", {{"0", "\"calm\""}, {"1", "\"glad\""}});
  const Request request{.inputs = {PairInput{"a", "cat"}}};
  EXPECT_EQ(rig_.classify(request).model->name, "moods");
  EXPECT_EQ(rig_.rerank(request).model->name, "ranker");
}

TEST_F(Labels, SpansCountBytesAndCodePoints) {
  load_tagger();  // Each of its labels begins an entity, so each word is one.
  const TagReply reply =
      rig_.tag({.inputs = {TextInput{""}, TextInput{"🐝 Blué 東door"}}}, {.token_logits = true});
  ASSERT_THAT(reply.taggings, SizeIs(2));
  EXPECT_THAT(reply.taggings[0].entities, IsEmpty());
  const auto at = [](TextSpan bytes, TextSpan points) {
    return FieldsAre(testing::AnyOf("A", "B"), testing::Ge(0.5F), FieldsAre(bytes.begin, bytes.end),
                     FieldsAre(points.begin, points.end));
  };
  EXPECT_THAT(reply.taggings[1].entities, ElementsAre(at({0, 4}, {0, 1}), at({5, 10}, {2, 6}),
                                                      at({11, 14}, {7, 8}), at({14, 18}, {8, 12})));
  EXPECT_THAT(reply.taggings[1].logits, SizeIs(6 * 2));
}

// "label begin-end score" for each entity, where word i is the bytes [i, i + 1) and has `labels[i]`.
std::vector<std::string> entities_of(const std::vector<std::string>& labels,
                                     const std::vector<float>& chances = {}) {
  const size_t count = labels.size();
  std::vector<Word> words;
  std::vector<float> logits(count * count, -100);
  for (uint32_t i = 0; i < count; ++i) {
    words.push_back({.first_token = static_cast<int>(i), .bytes = {i, i + 1}});
    const float chance = i < chances.size() ? chances[i] : 1;
    logits[i * count + (i + 1) % count] = std::log(1 - chance + 1e-9F);
    logits[i * count + i] = std::log(chance);
  }
  std::vector<std::string> found;
  for (const Entity& entity : find_entities(words, logits, labels)) {
    found.push_back(
        text("{} {}-{} {:.2f}", entity.label, entity.bytes.begin, entity.bytes.end, entity.score));
  }
  return found;
}

TEST(Entities, WordsJoinUntilATypeChangesOrBegins) {
  EXPECT_THAT(entities_of({"B-PER", "I-PER", "I-PER", "B-PER", "I-LOC", "O", "I-LOC"}, {0.6F, 0.9F, 0.9F}),
              ElementsAre("PER 0-3 0.80", "PER 3-4 1.00", "LOC 4-5 1.00", "LOC 6-7 1.00"));
}

TEST(Entities, LabelsNeedNoPrefix) {
  EXPECT_THAT(entities_of({"NOUN", "NOUN", "S-ORG", "B-e-mail", "I-e-mail", "O"}),
              ElementsAre("NOUN 0-2 1.00", "ORG 2-3 1.00", "e-mail 3-5 1.00"));
  EXPECT_THAT(entities_of({"date-of-birth", "e-mail"}),
              ElementsAre("date-of-birth 0-1 1.00", "e-mail 1-2 1.00"));
}

}  // namespace
}  // namespace fuseline::tiny
