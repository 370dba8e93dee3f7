// Excerpts of passes, and the check at start-up that runs them.
#include "kernels/check/stand_in.h"

#include <set>

#include "kernels/check/excerpt.h"
#include "kernels/tuning/lookup.h"
#include "tests/kernels/choosy_backend.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::check {
namespace {

constexpr int kLayerWeights = 16 * (48 + 16 + 24 + 24);

// A post-norm encoder with a head of one logit. Every third layer has a window, if `windows`.
Pass encoder_of(int layers, bool windows = false) {
  Draft d("encoder");
  d.sequences({1});
  Pass& p = d.pass;
  Value x = d.embed(16, 2);
  for (int layer = 0; layer < layers; ++layer) {
    const auto [q, k, v] = p.linear({.in = x, .weights = {d.weights(48, 16)}}).split<3>();
    Attention attention = {.q = q, .k = k, .v = v, .heads = 2};
    if (windows && layer % 3 == 2) attention.reach = 4;
    x = p.linear(
        {.in = p.attention(attention), .weights = {d.weights(16, 16)}, .residual = x, .norm = d.norm(16)});
    x = p.feed_forward(
        {.in = x, .up = d.weights(24, 16), .down = d.weights(16, 24), .residual = x, .norm = d.norm(16)});
  }
  p.output(p.linear({.in = p.pool({x, Pooling::kFirst}), .weights = {d.weights(1, 16)}}));
  return p;
}

Pass with_int8_step(Pass pass, int step) {
  const std::vector<float> ones(pass.steps()[step].reads().front().columns, 1);
  pass.quantize(step, {ByteType::kInt8, Scales::kToken, ones, ones});
  return pass;
}

TEST(ExcerptTest, KeepsTwoOfManyEqualLayers) {
  const Pass two = encoder_of(2);
  const Pass part = excerpt(encoder_of(24));
  ASSERT_EQ(part.steps().size(), two.steps().size());
  const auto ids = [](const Step& step) {
    std::vector<int> all;
    for (const Value& value : step.reads()) all.push_back(value.id);
    return all;
  };
  EXPECT_TRUE(std::ranges::equal(part.steps(), two.steps(), {}, ids, ids));
  EXPECT_EQ(part.outputs().front().id, two.outputs().front().id);
  EXPECT_EQ(count_weights(excerpt(encoder_of(24), 7 * kLayerWeights)) / kLayerWeights, 8);
}

TEST(ExcerptTest, KeepsEveryLayerThatDiffers) {
  const Pass part = excerpt(with_int8_step(encoder_of(24, /*windows=*/true), 1 + 5 * 13 + 3));
  int windows = 0;
  int in_bytes = 0;
  for (const Step& step : part.steps()) {
    if (const auto* op = std::get_if<Attention>(&step.op)) windows += op->reach ? 1 : 0;
    if (const auto* op = std::get_if<Linear>(&step.op)) in_bytes += op->quantization ? 1 : 0;
  }
  EXPECT_GE(windows, 1);
  EXPECT_EQ(in_bytes, 1);
  EXPECT_LE(count_weights(part) / kLayerWeights, 6);
}

class SelfCheckTest : public testing::Test {
 protected:
  void run(const Pass& pass, const BackendOptions& options = {}) {
    check_kernels_for(pass, DType::kF16, gpu_.opener(), options);
  }

  ChoosyGpu gpu_;
};

TEST_F(SelfCheckTest, RunsEveryCandidateOfEveryProblemOfThePass) {
  std::set<std::string> ran;
  gpu_.fault = [&](const PlannedLaunch& launch) {
    ran.insert(launch.problem + launch.candidate);
    return Planted::kNothing;
  };
  run(with_int8_step(encoder_of(12), 1 + 5 * 7 + 3));
  EXPECT_EQ(ran.size(), 6U * 3);
}

TEST_F(SelfCheckTest, RefusesAFaultyCandidateUnlessTheTunerDroppedIt) {
  for (const Planted fault : {Planted::kWrongNumber, Planted::kDeviceError}) {
    gpu_.fault = [=](const PlannedLaunch& launch) {
      return launch.problem == "product n=24 k=16" && launch.candidate == "c" ? fault : Planted::kNothing;
    };
    expect_error(Code::kInternal, "product n=24 k=16 ran as c", [&] { run(encoder_of(12)); });
    tuning::Database database;
    database.sections[ChoosyGpu::kArchitecture]["product n=24 k=16"].drop("c");
    run(encoder_of(12), {.chooser = std::make_shared<tuning::Lookup>(database)});
  }
}

constexpr std::array kModelCases = {"small_bert_first_token",
                                    "small_vit",
                                    "small_modernbert",
                                    "small_qwen3",
                                    "small_t5",
                                    "small_generate_t5",
                                    "small_bytes_int8_all_gemma",
                                    "small_bytes_int8_all_bert"};

TEST_F(CpuTest, PassesTheCheckAtStartUp) {
  const OpenBackend open = [](const BackendOptions& options) { return open_backend(kCpu, options); };
  for (const char* name : kModelCases)
    EXPECT_NO_THROW(check_kernels_for(case_named(name).problem().pass, DType::kF32, open, {})) << name;
}

TEST_F(CudaTest, PassesTheCheckAtStartUp) {
  const OpenBackend open = [](const BackendOptions& options) { return open_tested(kCuda, options); };
  for (const char* name : kModelCases) {
    for (const DType precision : {DType::kF16, DType::kBF16})
      EXPECT_NO_THROW(check_kernels_for(case_named(name).problem().pass, precision, open, {})) << name;
  }
}

}  // namespace
}  // namespace fuseline::check
