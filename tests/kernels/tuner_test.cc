// The tuner, on a back end with slow, wrong and hanging candidates.
#include "kernels/tuning/tuner.h"

#include "tests/kernels/choosy_backend.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::tuning {
namespace {

using testing::Contains;
using testing::HasSubstr;

constexpr const char* kUp = "product n=24 k=16";
constexpr const char* kDown = "product n=16 k=24";

Workload feed_forward(const std::string& name, int wide = 24) {
  check::Draft d(name);
  d.sequences({1});
  const Value x = d.embed(16, 0);
  d.pass.output(
      d.pass.pool({d.pass.feed_forward({.in = x, .up = d.weights(wide, 16), .down = d.weights(16, wide)})}));
  return {name, d.pass};
}

class TunerTest : public testing::Test {
 protected:
  // The bins end at 16, 32, 64, 128, 192 and 200.
  void run(const std::vector<Workload>& workloads = {feed_forward("model")}) {
    options_.open = gpu_.opener();
    options_.note = [this](std::string_view note) { notes_.emplace_back(note); };
    tuned_ = tune(workloads, options_);
  }

  void plant(Planted fault, const std::string& problem, const std::string& candidate, int from_length = 1) {
    gpu_.fault = [=, others = gpu_.fault](const PlannedLaunch& launch) {
      const bool hit =
          launch.problem == problem && launch.candidate == candidate && launch.length >= from_length;
      return hit ? fault : others(launch);
    };
  }

  void make_fastest(const std::string& candidate) {
    gpu_.seconds = [=](const PlannedLaunch& launch) {
      return launch.candidate == candidate ? 1 : launch.candidate == "a" ? 2 : 3;
    };
  }

  // Such as "1-64 a, 65-200 b, not c".
  std::string entry(const std::string& problem) const {
    const Entry* found = tuned_.database.find(ChoosyGpu::kArchitecture, problem);
    if (found == nullptr) return "none";
    std::string parts;
    for (const Bin& bin : found->bins()) parts += text(", {}-{} {}", bin.first, bin.last, bin.candidate);
    for (const std::string& name : found->dropped) parts += ", not " + name;
    return parts.substr(2);
  }

  ChoosyGpu gpu_;
  TunerOptions options_ = {.hang = std::chrono::minutes(1)};
  std::vector<std::string> notes_;
  Tuned tuned_;
};

TEST_F(TunerTest, FindsTheFastestInEachBinAndScoresTheRule) {
  gpu_.seconds = [](const PlannedLaunch& launch) {
    if (launch.problem != kUp || launch.candidate == "a") return 1.0;
    return launch.length <= 64 ? 1.5 : launch.candidate == "b" ? 0.8 : launch.length == 192 ? 0.5 : 0.9;
  };
  run();
  EXPECT_EQ(entry(kUp), "1-64 a, 65-128 b, 129-192 c, 193-200 b");
  EXPECT_EQ(entry(kDown), "1-200 a");
  ASSERT_EQ(tuned_.kernels.size(), 12U);
  EXPECT_NEAR(std::ranges::max(tuned_.kernels, {}, &RuleScore::ratio).ratio, 1 / 0.5, 1e-9);
  EXPECT_NEAR(std::ranges::max(tuned_.passes, {}, &RuleScore::ratio).ratio, 2 / 1.5, 1e-9);
}

TEST_F(TunerTest, NoiseOrATrifleDoesNotUnseatTheRule) {
  gpu_.seconds = [](const PlannedLaunch& launch) { return launch.candidate == "a" ? 1 : 0.99; };
  run();
  EXPECT_EQ(entry(kUp), "1-200 a");
  gpu_.seconds = [](const PlannedLaunch& launch) {
    return launch.problem == kDown && launch.candidate == "c" ? 0.6 : 1;
  };
  gpu_.noise = 0.03;
  run();
  EXPECT_EQ(entry(kUp), "1-200 a");
  EXPECT_EQ(entry(kDown), "1-200 c");
}

TEST_F(TunerTest, DropsAFastCandidateWithAnyFault) {
  make_fastest("c");
  for (const auto& [fault, why] : {std::pair{Planted::kWrongNumber, "bad elements"},
                                   {Planted::kOtherBits, "other bits"},
                                   {Planted::kCrash, "crashed"},
                                   {Planted::kDeviceError, "illegal memory access"}}) {
    plant(fault, kUp, "c");
    run();
    EXPECT_EQ(entry(kUp), "1-200 a, not c");
    EXPECT_EQ(entry(kDown), "1-200 c");
    EXPECT_THAT(notes_, Contains(testing::AllOf(HasSubstr("dropped c for product n=24"), HasSubstr(why))));
  }
}

TEST_F(TunerTest, DropsACandidateThatHangsAndCarriesOn) {
  options_.hang = std::chrono::seconds(3);
  make_fastest("c");
  plant(Planted::kHang, kUp, "c");
  run({feed_forward("first", 8), feed_forward("second")});
  EXPECT_EQ(entry("product n=8 k=16"), "1-200 c");
  EXPECT_EQ(entry(kUp), "1-200 a, not c");
  EXPECT_EQ(entry(kDown), "1-200 c");
  EXPECT_THAT(notes_, Contains(HasSubstr("it hung")));
  EXPECT_EQ(tuned_.kernels.size(), 24U);
}

TEST_F(TunerTest, DropsACandidateThatFailsOnlyPastTheCheckedLengths) {
  make_fastest("c");
  Workload longer = feed_forward("model");
  longer.most_tokens = 320;
  for (const Planted fault : {Planted::kWrongNumber, Planted::kCrash}) {
    gpu_.fault = [=](const PlannedLaunch& launch) {
      return launch.problem == kUp && launch.candidate == "c" && launch.length == 256 ? fault
                                                                                      : Planted::kNothing;
    };
    run({longer});
    EXPECT_THAT(entry(kUp), testing::AllOf(testing::EndsWith("a, not c"), testing::Not(HasSubstr(" c,"))));
    EXPECT_EQ(entry(kDown), "1-320 c");
  }
}

// No draw of the same candidate for every problem passes.
TEST_F(TunerTest, BlamesOnlyTheGuiltyWhenTheRulesChoiceIsWrongToo) {
  plant(Planted::kWrongNumber, kUp, "a");
  plant(Planted::kWrongNumber, kUp, "b");
  plant(Planted::kDeviceError, kDown, "c");
  run();
  EXPECT_EQ(entry(kUp), "1-200 c, not a, not b");
  EXPECT_EQ(entry(kDown), "1-200 a, not c");
  EXPECT_EQ(tuned_.dropped, 3);
  EXPECT_EQ(tuned_.failed, 0);
}

TEST_F(TunerTest, AWorkloadThatNothingRunsCorrectlyFailsAlone) {
  for (const char* candidate : {"a", "b", "c"}) plant(Planted::kWrongNumber, kUp, candidate);
  run({feed_forward("broken"), feed_forward("sound", 8)});
  EXPECT_EQ(tuned_.failed, 1);
  EXPECT_EQ(entry(kUp), "none");
  EXPECT_EQ(entry("product n=8 k=16"), "1-200 a");
  EXPECT_THAT(notes_, Contains(HasSubstr("broken FAILED: no choice of kernels passed")));
}

TEST_F(TunerTest, PassesOverWhatTheDeviceLacksAndWhatThereIsNoTimeFor) {
  Workload bytes = feed_forward("fp8");
  bytes.pass.quantize(1, {ByteType::kFp8, Scales::kToken, std::vector<float>(16, 1), std::vector<float>(16)});
  run({bytes});
  options_.time = {};
  run();
  EXPECT_THAT(notes_, testing::IsSupersetOf({HasSubstr("fp8: passed over"), HasSubstr("no time is left")}));
  EXPECT_EQ(tuned_.database, Database{});
}

TEST_F(TunerTest, EachKindOfAnAutoencodersConvolutionsIsCheckedAndTimedOnce) {
  check::Draft d("autoencoder");
  constexpr ConvAxis kHalving = {.size = 2, .stride = 2};
  Value x = d.pass.conv({.in = d.input(3), .weights = d.weights(32, 3)});
  for (int block = 0; block < 2; ++block) {
    const Value normed = d.pass.group_norm({.in = x, .groups = 4, .weights = d.norm(32)});
    x = d.pass.conv({.in = normed, .weights = d.weights(32, 32), .residual = x});
  }
  d.pass.output(d.pass.conv({.in = x, .weights = d.weights(40, 128), .across = kHalving, .down = kHalving}));
  std::vector<Workload> workloads;
  for (int model = 0; model < 2; ++model) add_convolutions({"autoencoder", d.pass}, workloads);
  ASSERT_THAT(workloads, testing::ElementsAre(testing::Field(&Workload::name, "conv 1x1 32to32 residual"),
                                              testing::Field(&Workload::name, "conv 2x2 32to40 stride 2")));

  for (Workload& workload : workloads) workload.most_tokens = 128;
  gpu_.batch_tokens = 400;
  gpu_.seconds = [](const PlannedLaunch& launch) {
    return launch.candidate == (launch.length <= 32 ? "b" : "c") ? 1 : 2;
  };
  plant(Planted::kWrongNumber, "conv n=32 k=32", "b");
  run(workloads);
  EXPECT_EQ(entry("conv n=32 k=32"), "1-32 a, 33-128 c, not b");
  EXPECT_EQ(entry("conv n=40 k=128"), "1-32 b, 33-128 c");
}

TEST_F(TunerTest, ADeviceWithoutCandidatesHasNothingToTune) {
  options_.open = [](const BackendOptions& options) { return open_backend(kReference, options); };
  expect_error(Code::kUnsupported, "nothing to tune on reference",
               [&] { tune(std::vector{feed_forward("model")}, options_); });
}

}  // namespace
}  // namespace fuseline::tuning
