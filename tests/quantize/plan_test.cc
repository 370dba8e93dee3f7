#include "quantize/plan.h"

#include <gmock/gmock.h>

#include <cmath>

#include "quantize/digest.h"
#include "quantize/layers.h"
#include "quantize/smoothing.h"
#include "tests/models/tiny_models.h"

namespace fuseline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Layers, ScalesSuitTheKernelThatMakesTheInput) {
  const tiny::Folder folder;
  tiny::write_bert(folder);
  const Pass pass = read_model(folder.path(), {.pooling = "mean"}).text->pass;
  const std::vector<ByteLayer> layers = byte_layers(pass);
  const auto first_block = [&](ByteType type) {
    std::vector<std::pair<std::string, Scales>> found;
    for (const ByteLayer& layer : std::span(layers).first(4))
      found.emplace_back(layer.name, scales_for(pass, layer.step, type));
    return found;
  };
  using testing::Pair;
  EXPECT_THAT(first_block(ByteType::kInt8),
              ElementsAre(Pair("0.qkv", Scales::kToken), Pair("0.out", Scales::kCalibrated),
                          Pair("0.up", Scales::kToken), Pair("0.down", Scales::kBlock)));
  EXPECT_EQ(first_block(ByteType::kFp8).back().second, Scales::kCalibrated);
  // With only the first token read, the last block has one large product.
  EXPECT_TRUE(
      byte_layers(read_model(folder.path(), {.pooling = "cls"}).text->pass).back().name.ends_with(".kv"));
}

TEST(Smoothing, CentresColumnsAndTamesOutliersEvenBesideDeadOnes) {
  const Linear op{.in = {.id = 0, .columns = 4}, .weights = {{.matrix = Tensor::from({1, 1, 0, 1}, 1, 4)}}};
  ColumnStatistics input(4);
  input.add(std::vector<float>{999, -100, 1, 7, 1001, 100, -1, 7});
  const Quantization how = smooth(op, input, ByteType::kInt8, Scales::kCalibrated);
  const auto largest = [&](size_t c) { return std::fma(input.highs[c], how.factors[c], how.offsets[c]); };
  EXPECT_NEAR(largest(1), 127 / 1.25, 1e-3);
  EXPECT_NEAR(largest(0), largest(1) / 10, 1e-2);
  EXPECT_NEAR(largest(3), 0, 1e-3);
  EXPECT_NEAR(how.factors[3], 2 * how.factors[0], 1e-3);
  EXPECT_TRUE(std::isnormal(how.factors[2]));
}

TEST(Fingerprint, FollowsWeightsAndSettingsButNotTheFolder) {
  const auto of = [](const tiny::Fields& changes, const tiny::Tensors& tensors,
                     const char* pooling = "mean") {
    const tiny::Folder folder;
    tiny::write_bert(folder, changes, tensors);
    return fingerprint(read_model(folder.path(), {.pooling = pooling}));
  };
  const tiny::Tensors tensors = tiny::bert_tensors();
  const std::string usual = of({}, tensors);
  EXPECT_EQ(of({}, tensors), usual);
  EXPECT_NE(of({}, tensors, "max"), usual);
  EXPECT_NE(of({{"hidden_act", R"("relu")"}}, tensors), usual);
  for (const auto& [name, tensor] : tensors) {
    if (!name.starts_with("embeddings.") && !name.starts_with("encoder.layer.0.")) continue;
    tiny::Tensors changed = tensors;
    changed[name].values.back() += 1;
    EXPECT_NE(of({}, changed), usual) << name;
  }
}

TEST(PlanFile, GivesBackEveryBit) {
  const Quantization how{ByteType::kFp8, Scales::kCalibrated, {1e-37F, 1 / 3.F, 3e38F}, {-0.F, 1e-44F, -7}};
  const Plan plan{
      .type = ByteType::kFp8,
      .model = "a \"模型\"\\\n",
      .fingerprint = "f",
      .passes = {{{Modality::kImage, 1, 1 / 3., {"0.up"}, {0.1 + 0.2, -1, 0, 9}}, {{"0.qkv", how}}}}};
  const tiny::Folder folder;
  write_plan(plan, folder.path() / "new" / "plan.json");
  const Plan read = read_plan(folder.path() / "new" / "plan.json");
  EXPECT_EQ(read.checksum(), plan.checksum());
  EXPECT_EQ(read.model, plan.model);
  EXPECT_EQ(read.passes.at(0).layers.at(0).how.factors, how.factors);
  EXPECT_EQ(read.passes.at(0).layers.at(0).how.type, ByteType::kFp8);

  EXPECT_THAT(tiny::outcome([&] { write_plan(plan, folder.path() / "new"); }), HasSubstr("cannot write"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

// Users keep such files, so these values may never change.
TEST(PlanFile, TheFirstFormatStaysReadable) {
  const tiny::Folder folder;
  tiny::write_bert(folder, {}, [] {
    tiny::Tensors tensors = tiny::bert_tensors();
    for (auto& [name, tensor] : tensors) std::ranges::fill(tensor.values, static_cast<float>(name.size()));
    return tensors;
  }());
  EXPECT_EQ(fingerprint(read_model(folder.path(), {.pooling = "mean"})), "ac2ba5f545e99900");
  folder.write("plan.json", R"({
    "format": "fuseline-plan", "version": 1, "model": "m", "fingerprint": "f", "precision": "int8",
    "checksum": "ab2c8a3b4647bb73",
    "passes": [{"modality": "text", "kept": ["0.up"], "share": 0.5,
                "cosine": {"mean": 0.999, "least": 0.99, "standard_error": 0.0001, "samples": 9},
                "layers": [{"name": "0.down", "scales": "block", "factors": [2.5], "offsets": [-1]}]}]})");
  EXPECT_EQ(read_plan(folder.path() / "plan.json").checksum(), "ab2c8a3b4647bb73");
}

}  // namespace
}  // namespace fuseline
