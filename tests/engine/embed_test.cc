// Embed's options: dimensions, prompts that pooling leaves out, and per-token and sparse output.
#include <gmock/gmock.h>

#include <cmath>

#include "tests/engine/rig.h"

namespace fuseline::tiny {
namespace {

using testing::Each;
using testing::FloatNear;
using testing::Gt;
using testing::HasSubstr;
using testing::Pointwise;
using testing::SizeIs;
using testing::StartsWith;

constexpr EmbedOptions kByToken{.output = EmbedOutput::kTokens};

std::vector<float> copy_of(std::span<const float> values) { return {values.begin(), values.end()}; }

std::vector<float> unit(std::span<const float> vector) {
  float squares = 0;
  for (const float value : vector) squares += value * value;
  std::vector<float> scaled = copy_of(vector);
  for (float& value : scaled) value /= std::sqrt(squares);
  return scaled;
}

std::vector<float> mean_row(std::span<const float> rows) {
  std::vector<float> mean(kHidden);
  for (size_t i = 0; i < rows.size(); ++i)
    mean[i % kHidden] += rows[i] * kHidden / static_cast<float>(rows.size());
  return mean;
}

auto near(const std::vector<float>& expected) { return Pointwise(FloatNear(1e-5F), expected); }

class Embedder : public testing::Test {
 protected:
  Embedder() { write_bert(folder_); }

  void write_splade() {
    Tensors tensors = bert_tensors();
    add_linear(tensors, "cls.predictions.transform.dense", kHidden, kHidden);
    for (const std::string part : {".weight", ".bias"}) {
      tensors["cls.predictions.transform.LayerNorm" + part] = tensors.at("embeddings.LayerNorm" + part);
    }
    std::vector<float> bias(kVocabulary);
    for (size_t id = 0; id < bias.size(); ++id) bias[id] = id % 3 == 1 ? 50 : -50;
    tensors["cls.predictions.bias"] = {{kVocabulary}, bias};
    write_bert(folder_, {{"architectures", "[\"BertForMaskedLM\"]"}}, tensors);
  }

  EmbedReply embed(const EmbedOptions& options) {
    EmbedReply reply = rig_.embed({.inputs = inputs_}, options);
    EXPECT_EQ(describe(reply.status), "ok");
    return reply;
  }
  std::string refusal(const EmbedOptions& options) {
    return describe(rig_.embed({.inputs = inputs_}, options).status);
  }

  // What the queue counts for a call while the device holds it.
  int64_t bytes_held(const ModelInfo& model, const EmbedOptions& options) {
    rig_.device.held = true;
    Pending<EmbedReply> pending = rig_.begin({.inputs = inputs_}, options);
    const int64_t bytes = rig_.engine().queued(model).bytes;
    rig_.device.held = false;
    EXPECT_EQ(describe(pending.reply.get().status), "ok");
    EXPECT_TRUE(eventually([&] { return rig_.engine().queued(model).bytes == 0; }));
    return bytes;
  }

  std::vector<CallInput> inputs_ = {TextInput{"blue door"}, TextInput{""}, TextInput{"a cat a river"}};
  Folder folder_;
  Rig rig_;
};

TEST_F(Embedder, VectorsAreCutAndThenNormalised) {
  write_modules(folder_, {"Pooling", "Normalize"});
  rig_.load("m", folder_);
  const EmbedReply whole = embed({.normalize = false});
  const EmbedReply raw = embed({.normalize = false, .dimensions = 11});
  const EmbedReply cut = embed({.dimensions = 11});
  EXPECT_THAT(cut.vectors, SizeIs(3 * 11));
  for (size_t i = 0; i < inputs_.size(); ++i) {
    EXPECT_EQ(copy_of(raw.values(i)), copy_of(whole.values(i).first(11)));
    EXPECT_THAT(cut.values(i), near(unit(raw.values(i))));
  }
  EXPECT_EQ(embed({.dimensions = kHidden}).vectors, embed({}).vectors);
  EXPECT_EQ(refusal({.dimensions = 17}),
            "invalid_argument: dimensions is 17, but must be from 1 to 16 for m");
  EXPECT_THAT(refusal({.dimensions = 0}), HasSubstr("dimensions is 0"));
}

TEST_F(Embedder, TheFilesMaySetTheDimensions) {
  write_modules(folder_, {"Pooling"});
  folder_.write("config_sentence_transformers.json", R"({"truncate_dim": 4})");
  EXPECT_EQ(rig_.load("m", folder_).dimensions, 4);
  EXPECT_EQ(embed({}).width, 4);
  EXPECT_EQ(embed({.dimensions = kHidden}).width, kHidden);
  EXPECT_EQ(embed(kByToken).width, kHidden);
}

TEST_F(Embedder, TokenVectorsAreWhatPoolingReads) {
  write_modules(folder_, {"Pooling", "Normalize"});
  rig_.load("m", folder_, {.max_batch_tokens = 7});
  const EmbedReply pooled = embed({.normalize = false});
  EXPECT_EQ(rig_.device.optional_outputs, 0);
  const EmbedReply tokens = embed(kByToken);
  const EmbedReply short_units = embed({.normalize = true, .dimensions = 3, .output = EmbedOutput::kTokens});
  for (size_t i = 0; i < inputs_.size(); ++i) {
    ASSERT_THAT(tokens.values(i), SizeIs(tokens.inputs[i].tokens * kHidden));
    EXPECT_THAT(pooled.values(i), near(mean_row(tokens.values(i))));
    EXPECT_THAT(short_units.values(i).last(3), near(unit(tokens.values(i).last(kHidden).first(3))));
  }
}

TEST_F(Embedder, PoolingMayLeaveThePromptOut) {
  write_modules(folder_, {"Pooling"}, {{"include_prompt", "false"}});
  rig_.load("m", folder_);
  const Request request{.inputs = {TextInput{"blue door"}}, .prompt = "query: "};
  const std::vector<float> rows = rig_.embed(request, kByToken).ragged.at(0);
  ASSERT_THAT(rows, SizeIs(6 * kHidden));
  EXPECT_THAT(rig_.embed(request).vectors, near(mean_row(std::span(rows).subspan(size_t{3} * kHidden))));

  const std::vector<int32_t> ids = {kCls, kBlue, kDoor, kSep};
  EXPECT_EQ(rig_.embed({.inputs = {TokenInput{ids}}, .prompt = "query: "}).vectors,
            rig_.embed({.inputs = {TextInput{"blue door"}}}).vectors);
  const std::string endless = repeated("query ", 100);
  EXPECT_EQ(describe(rig_.embed({.inputs = inputs_, .prompt = endless}).status), "ok");
  EXPECT_THAT(rig_.embed({.inputs = inputs_, .prompt_name = "query", .prompt = "a"}).status.message,
              HasSubstr("both a prompt and"));
  EXPECT_THAT(rig_.embed({.inputs = inputs_, .prompt_name = "bees", .prompt = ""}).status.message,
              HasSubstr("no prompt called"));
}

TEST_F(Embedder, ASparseVectorIsTheDenseOneWithoutItsZeros) {
  write_splade();
  EXPECT_TRUE(rig_.load("m", folder_, {.pooling = "splade"}).sparse);
  const EmbedReply sparse = embed({});
  const EmbedReply dense = embed({.output = EmbedOutput::kDense});
  EXPECT_EQ(sparse.output, EmbedOutput::kSparse);
  EXPECT_THAT(sparse.indices, Each(std::vector<uint32_t>{1, 4, 7, 10}));
  for (size_t i = 0; i < inputs_.size(); ++i) {
    EXPECT_THAT(sparse.values(i), Each(FloatNear(std::log1p(50.F), 0.5F)));
    std::vector<float> filled(kVocabulary);
    for (size_t k = 0; k < sparse.indices[i].size(); ++k)
      filled.at(sparse.indices[i][k]) = sparse.values(i)[k];
    EXPECT_EQ(copy_of(dense.values(i)), filled);
  }
  EXPECT_THAT(embed({.normalize = true}).values(2), near(unit(sparse.values(2))));
  EXPECT_THAT(refusal({.dimensions = 5}), HasSubstr("one for each token of its vocabulary"));
  EXPECT_THAT(refusal({.format = VectorFormat::kBinary}), HasSubstr("ask for another format"));
}

TEST_F(Embedder, ADenseModelHasNoSparseOutput) {
  rig_.load("m", folder_);
  EXPECT_THAT(refusal({.output = EmbedOutput::kSparse}), StartsWith("invalid_argument: m has mean pooling"));
}

TEST_F(Embedder, TheQueueCountsTokenVectors) {
  const ModelInfo& model = rig_.load("m", folder_, {.queue = {.max_bytes = 4000}});
  constexpr int64_t kRow = kHidden * sizeof(float);
  EXPECT_THAT(bytes_held(model, kByToken), Gt((4 + 2 + 6) * kRow));
  inputs_.assign(20, TextInput{"a cat"});
  EXPECT_EQ(bytes_held(model, {}), 20 * (5 + kRow));
  EXPECT_THAT(refusal(kByToken), HasSubstr("raise --max-queued-bytes"));
}

TEST_F(Embedder, TheQueueCountsSparseVectorsAndThePromptOfEachInput) {
  write_splade();
  const ModelInfo& model = rig_.load("m", folder_, {.pooling = "splade", .queue = {.max_bytes = 4000}});
  EXPECT_THAT(bytes_held(model, {}), Gt(3 * kVocabulary * (sizeof(float) + sizeof(uint32_t))));
  const std::string prompt = repeated("a ", 700);
  EXPECT_THAT(rig_.embed({.inputs = inputs_, .prompt = prompt}).status.message,
              HasSubstr("raise --max-queued-bytes"));
}

TEST_F(Embedder, ATokenVectorThatIsNotFiniteFailsItsCallAlone) {
  Tensors tensors = bert_tensors();
  tensors["embeddings.word_embeddings.weight"].values[size_t{kRiver} * kHidden] = NAN;
  write_bert(folder_, {}, tensors);
  rig_.load("m", folder_);
  const Request good{.inputs = {TextInput{"cat"}}};
  const EmbedReply alone = rig_.embed(good, kByToken);

  rig_.device.held = true;  // With two batches in flight, the next calls share the third.
  std::vector<Pending<EmbedReply>> calls;
  for (int flights = 1; flights <= 2; ++flights) {
    calls.push_back(rig_.begin(good, kByToken));
    ASSERT_TRUE(eventually([&] { return rig_.device.in_flight == flights; }));
  }
  Pending<EmbedReply> bad = rig_.begin({.inputs = inputs_}, kByToken);
  calls.push_back(rig_.begin(good, kByToken));
  rig_.device.held = false;
  EXPECT_THAT(describe(bad.reply.get().status),
              StartsWith("internal: input 2 gave a result that is not finite"));
  for (Pending<EmbedReply>& call : calls) EXPECT_EQ(call.reply.get().ragged, alone.ragged);
  EXPECT_EQ(rig_.batches().back().sequences, 4);
}

TEST(VectorFormats, Int8ScalesEachVectorAlone) {
  const PackedVectors packed = pack_vectors(
      VectorFormat::kInt8, std::vector<float>{254, -127.2F, 3.2F, 0, 0, 0, -1e-40F, 0, 1e-41F}, 3);
  EXPECT_EQ(std::vector<int8_t>(packed.bytes.begin(), packed.bytes.end()),
            (std::vector<int8_t>{127, -64, 2, 0, 0, 0, -127, 0, 13}));
  EXPECT_THAT(packed.scales, near({2, 0, 0}));
}

TEST(VectorFormats, AnEmptySparseVectorHasAScale) {
  EXPECT_EQ(pack_vectors(VectorFormat::kInt8, {}, 0).scales, std::vector<float>{0});
}

TEST(VectorFormats, EachBinaryVectorStartsOnAByte) {
  const std::vector<float> two = {1, 0, -1, 2, -0.F, 0, 0, 3, 1, -1, -1, -1, -1, -1, -1, -1, 1e-30F, 0};
  EXPECT_EQ(pack_vectors(VectorFormat::kBinary, two, 9).bytes, std::string("\x91\x80\x01\x00", 4));
}

TEST(VectorFormats, Fp16NeverBecomesInfinite) {
  const auto pack = [](float value) { return pack_vectors(VectorFormat::kF16, {&value, 1}, 1).bytes; };
  EXPECT_EQ(pack(-65519), "\xFF\xFB");
  EXPECT_THAT(outcome([&] { pack(-65520); }), StartsWith("invalid_argument: a value has magnitude 65520"));
}

}  // namespace
}  // namespace fuseline::tiny
