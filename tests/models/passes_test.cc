// The recorded passes on the reference back end. The end-to-end tests hold them against transformers.
#include <gmock/gmock.h>

#include <cmath>

#include "kernels/include/devices.h"
#include "models/model.h"
#include "tests/models/tiny_models.h"

namespace fuseline::tiny {
namespace {

using testing::FloatNear;
using testing::Pointwise;

// Two texts or two images, whichever the pass takes.
std::vector<float> run(const Pass& pass) {
  const std::vector<int32_t> first = {kCls, kBlue, kDoor, kCat, kSep};
  const std::vector<int32_t> second = {kCls, kRiver, kSep};
  std::vector<Sequence> sequences = {{.length = 5, .ids = first}, {.length = 3, .ids = second}};
  std::vector<uint8_t> pixels(size_t{3} * 20 * 30);
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<uint8_t>(i * i / 7);
  if (std::holds_alternative<Resize>(pass.steps().front().op)) {
    sequences = {{.length = kImageRows, .image = {pixels.data(), 20, 30}},
                 {.length = kImageRows, .image = {pixels.data(), 9, 5}}};
  }
  const auto backend = open_backend({.kind = DeviceKind::kReference});
  const auto program =
      backend->prepare(pass, DType::kF32, {.tokens = 16, .sequences = 2, .image_bytes = 4096});
  backend->submit(*program, {.sequences = sequences});
  const std::span<const float> output = backend->wait().outputs.front();
  return {output.begin(), output.end()};
}

Pass pass_of(const Folder& folder, const std::string& pooling = "") {
  const Model model = read_model(folder.path(), {.pooling = pooling});
  return model.image ? model.image->pass : model.text.value_or(TextPass{}).pass;
}

std::vector<float> run(const Folder& folder) { return run(pass_of(folder)); }

// tanh(x * weight^T + bias), or without the tanh.
std::vector<float> by_hand(const std::vector<float>& x, const Tensors& tensors, const std::string& module,
                           bool tanh) {
  const std::vector<float>& weight = tensors.at(module + ".weight").values;
  const std::vector<float>& bias = tensors.at(module + ".bias").values;
  std::vector<float> out;
  for (size_t row = 0; row < x.size() / kHidden; ++row) {
    for (size_t n = 0; n < bias.size(); ++n) {
      float sum = bias[n];
      for (size_t k = 0; k < kHidden; ++k) sum += x[row * kHidden + k] * weight[n * kHidden + k];
      out.push_back(tanh ? std::tanh(sum) : sum);
    }
  }
  return out;
}

// The first token's last hidden state, from a pass that runs every token.
std::vector<float> first_token_the_long_way(const Folder& folder) {
  const std::vector<float> both = run(pass_of(folder, "cls+mean"));
  std::vector<float> first;
  for (auto row = both.begin(); row != both.end(); row += 2 * ptrdiff_t{kHidden})
    first.insert(first.end(), row, row + kHidden);
  return first;
}

// Of the steps that every batch runs.
Rows rows_of_last_feed_forward(const Folder& folder) {
  const Pass pass = pass_of(folder);
  const std::vector<bool> optional = pass.optional_steps();
  const auto is_it = [&](const Step& step) { return step.name == "linear_up" && !optional[step.out.id]; };
  return std::find_if(pass.steps().rbegin(), pass.steps().rend(), is_it)->out.rows;
}

TEST(Passes, ClsPoolingSkipsWorkAndChangesNothing) {
  const Folder folder;
  write_bert(folder);
  EXPECT_EQ(rows_of_last_feed_forward(folder), Rows::kTokens);
  write_modules(folder, {"Pooling"}, {{"pooling_mode", "\"cls\""}});
  EXPECT_EQ(rows_of_last_feed_forward(folder), Rows::kSequences);
  EXPECT_THAT(run(folder), Pointwise(FloatNear(1e-5), first_token_the_long_way(folder)));
}

TEST(Passes, TheVitClassifierReadsTheClassToken) {
  const Folder folder;
  write_vit(folder);
  EXPECT_EQ(rows_of_last_feed_forward(folder), Rows::kSequences);
  EXPECT_THAT(run(folder), Pointwise(FloatNear(1e-5), by_hand(first_token_the_long_way(folder), vit_tensors(),
                                                              "classifier", false)));
}

TEST(Passes, TheBertClassifierReadsThePooler) {
  const Folder folder;
  write_bert(folder, {{"architectures", "[\"BertForSequenceClassification\"]"}});
  const std::vector<float> pooled =
      by_hand(first_token_the_long_way(folder), bert_tensors(), "pooler.dense", true);
  EXPECT_THAT(run(folder), Pointwise(FloatNear(1e-5), by_hand(pooled, bert_tensors(), "classifier", false)));
}

TEST(Passes, ADenseModuleFollowsPooling) {
  const Folder folder;
  write_bert(folder);
  const std::vector<float> pooled = run(folder);
  Tensors dense;
  add_linear(dense, "linear", 4, kHidden);
  write_modules(folder, {"Pooling", "Dense"});
  folder.write("2_Dense/model.safetensors", safetensors(dense));
  for (const bool tanh : {true, false}) {
    folder.write("2_Dense/config.json",
                 json({{"in_features", "16"},
                       {"out_features", "4"},
                       {"activation_function", tanh ? "null" : "\"torch.nn.modules.linear.Identity\""}}));
    EXPECT_THAT(run(folder), Pointwise(FloatNear(1e-5), by_hand(pooled, dense, "linear", tanh)));
  }
}

TEST(Passes, OldBertNamesGiveTheSameModel) {
  const Folder folder;
  write_bert(folder);
  const std::vector<float> expected = run(folder);
  Tensors tensors = renamed(bert_tensors(), "", "bert.");
  tensors =
      renamed(renamed(tensors, "LayerNorm.weight", "LayerNorm.gamma"), "LayerNorm.bias", "LayerNorm.beta");
  add_linear(tensors, "cls.predictions.transform.dense", kHidden, kHidden);
  write_bert(folder, {}, tensors);
  EXPECT_EQ(run(folder), expected);
}

TEST(Passes, NewVitNamesGiveTheSameModel) {
  const Folder folder;
  write_vit(folder);
  const std::vector<float> expected = run(folder);
  Tensors tensors = renamed(vit_tensors(), "embeddings.", "vit.embeddings.");
  for (const auto& [from, to] : {std::pair{"encoder.layer.", "vit.layers."},
                                 {"attention.query", "q_proj"},
                                 {"attention.key", "k_proj"},
                                 {"attention.value", "v_proj"},
                                 {"attention.output.dense", "attention.o_proj"},
                                 {"intermediate.dense", "mlp.fc1"},
                                 {"output.dense", "mlp.fc2"}}) {
    tensors = renamed(tensors, from, to);
  }
  write_vit(folder, {}, tensors);
  EXPECT_EQ(run(folder), expected);
}

}  // namespace
}  // namespace fuseline::tiny
