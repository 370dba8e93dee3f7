// Choosing a device, planning its arena, and the contract that every back end keeps.
#include <algorithm>
#include <random>

#include "kernels/arena_plan.h"
#include "tests/kernels/fixtures.h"

namespace fuseline {
namespace {

using testing::ElementsAre;

TEST(ArenaPlanTest, AChainNeedsTwoBuffers) {
  const std::vector<BufferUse> chain{{4096, 0, 1}, {4000, 1, 2}, {4096, 2, 3}, {10, 3, 4}};
  EXPECT_EQ(plan_arena(chain, false).bytes, 8192);
}

TEST(ArenaPlanTest, BuffersAliveTogetherNeverOverlap) {
  for (int trial = 0; trial < 100; ++trial) {
    std::mt19937 random(trial);
    std::vector<BufferUse> buffers(12);
    for (BufferUse& buffer : buffers) {
      const auto first = static_cast<int>(random() % 10);
      buffer = {1 + random() % 9000, first, first + static_cast<int>(random() % 4)};
    }
    const bool guarded = trial % 2 == 1;
    const size_t gap = guarded ? ArenaPlan::kAlignment : 0;
    const ArenaPlan plan = plan_arena(buffers, guarded);
    const auto end = [&](size_t i) { return plan.offsets[i] + buffers[i].bytes + gap; };
    for (size_t i = 0; i < buffers.size(); ++i) {
      ASSERT_EQ(plan.offsets[i] % ArenaPlan::kAlignment, 0);
      ASSERT_GE(plan.offsets[i], gap);
      ASSERT_LE(end(i), plan.bytes);
      for (size_t j = 0; j < i; ++j) {
        const bool in_turn =
            buffers[i].last_step < buffers[j].first_step || buffers[j].last_step < buffers[i].first_step;
        ASSERT_TRUE((in_turn && !guarded) || end(i) <= plan.offsets[j] || end(j) <= plan.offsets[i]) << trial;
      }
    }
  }
}

TEST(ChooseDevicesTest, TakesNamesHoweverTheyAreTyped) {
  for (const char* request : {"cpu", "CPU", " cpu\n"}) {
    const DeviceChoice choice = choose_devices(request);
    ASSERT_EQ(choice.devices.size(), 1);
    EXPECT_EQ(choice.devices[0].kind, DeviceKind::kCpu);
    EXPECT_THAT(choice.reason, testing::HasSubstr("--device cpu"));
  }
  EXPECT_EQ(choose_devices("reference").devices.at(0).kind, DeviceKind::kReference);
}

TEST(ChooseDevicesTest, RefusesOtherText) {
  for (const char* request :
       {"", "tpu", "cpu:0", "cuda:", "cuda:-1", "cuda:0,", "cuda:1x", "cuda:99999999999"}) {
    expect_error(Code::kInvalidArgument, text("not \"{}\"", request), [&] { choose_devices(request); });
  }
}

TEST(ChooseDevicesTest, WithoutAGpuOnlyAutoFallsBack) {
  const DeviceChoice choice = choose_devices("auto");
  if (choice.devices.at(0).kind == DeviceKind::kCuda) GTEST_SKIP() << "this machine has a GPU";
  EXPECT_EQ(choice.devices[0].kind, DeviceKind::kCpu);
  EXPECT_NE(choice.reason, "");
  expect_error(Code::kUnavailable, choice.reason + "; use --device cpu", [] { choose_devices("cuda"); });
}

TEST_F(CudaTest, ChoosesGpusByNumber) {
  EXPECT_EQ(choose_devices("cuda:0,cuda:0").devices.size(), 2);
  expect_error(Code::kUnavailable, "there is no cuda:999", [] { choose_devices("cuda:0,999"); });
}

std::vector<float> first_output(Backend& backend, Program& program, const Batch& batch) {
  backend.submit(program, batch);
  const std::span<const float> output = backend.wait().outputs.at(0);
  return {output.begin(), output.end()};
}

void expect_contract_kept(const Device& device) {
  const auto backend = open_tested(device, {.threads = 2});
  const check::Problem problem = case_named("small_bert").problem();
  const auto program =
      backend->prepare(problem.pass, backend->info().precisions.front(), {.tokens = 64, .sequences = 4});
  const check::OwnedBatch batch(problem, {2, 0, 1});
  const std::vector<float> first = first_output(*backend, *program, batch.view());
  const int64_t memory = backend->memory_bytes();
  EXPECT_GT(backend->replay(), 0);

  // A refused batch starts nothing, and harms nothing.
  const check::OwnedBatch too_long(problem, {3});
  expect_error(Code::kInvalidArgument, "140 tokens", [&] { backend->submit(*program, too_long.view()); });
  const std::vector<int32_t> foreign{1 << 20};
  const Sequence sequence{.length = 1, .ids = foreign};
  expect_error(Code::kInvalidArgument, "token id", [&] { backend->submit(*program, {{&sequence, 1}}); });
  EXPECT_EQ(first_output(*backend, *program, batch.view()), first);
  EXPECT_EQ(backend->memory_bytes(), memory);
}

TEST(ReferenceTest, KeepsTheContract) { expect_contract_kept(kReference); }
TEST_F(CpuTest, KeepsTheContract) { expect_contract_kept(kCpu); }
TEST_F(CudaTest, KeepsTheContract) { expect_contract_kept(kCuda); }

TEST_F(CpuTest, RefusesOtherPrecisions) {
  expect_error(Code::kUnsupported, "use --precision fp32",
               [] { open_backend(kCpu)->prepare({}, DType::kF16, {1, 1}); });
}

TEST_F(CpuTest, CountsWeightsAndSharesOneArena) {
  Pass pass;
  const Tensor matrix = Tensor::from(std::vector<float>(size_t{64} * 64), 64, 64);
  pass.output(pass.linear({.in = pass.input({64}), .weights = {{matrix}}}));
  constexpr int64_t kArena = int64_t{2} * 1024 * 64 * 4;
  constexpr int64_t kWeights = int64_t{65} * 64 * 4;
  const auto backend = open_backend(kCpu);
  const auto first = backend->prepare(pass, DType::kF32, {1024, 1});
  EXPECT_EQ(backend->memory_bytes(), kArena + kWeights);
  auto second = backend->prepare(pass, DType::kF32, {512, 1});
  EXPECT_EQ(backend->memory_bytes(), kArena + 2 * kWeights);
  second.reset();
  EXPECT_EQ(backend->memory_bytes(), kArena + kWeights);
}

TEST_F(CpuTest, KeepsNoPartOfTheCheckpoint) {
  const auto backend = open_backend(kCpu);
  check::Problem problem = case_named("small_bert").problem();
  const std::weak_ptr<const void> words = std::get<Embed>(problem.pass.steps()[0].op).words.owner;
  const std::weak_ptr<const void> matrix =
      std::get<Linear>(problem.pass.steps()[1].op).weights[0].matrix.owner;
  const auto program = backend->prepare(problem.pass, DType::kF32, {64, 4});
  problem = {};
  EXPECT_TRUE(words.expired());
  EXPECT_TRUE(matrix.expired());
}

// An overflow must reach the caller as what it is, and must leave the other sequences alone.
TEST_F(CpuTest, NanStaysInItsOwnSequence) {
  check::Draft d("nan");
  d.sequences({3, 40, 5});
  const Value x =
      d.pass.linear({.in = d.input(32), .weights = {d.weights(32, 32)}, .activation = Activation::kRelu});
  const Value context = d.pass.attention({x, x, x, 2});
  const Value y =
      d.pass.linear({.in = context, .weights = {d.weights(32, 32)}, .activation = Activation::kGelu});
  d.pass.output(d.pass.pool({y, Pooling::kMax}));
  d.samples[1].inputs[0][100] = std::numeric_limits<float>::quiet_NaN();
  const auto backend = open_backend(kCpu);
  const auto program = backend->prepare(d.pass, DType::kF32, {64, 4});
  const std::vector<float> rows = first_output(*backend, *program, check::OwnedBatch(d, {0, 1, 2}).view());
  for (size_t i = 0; i < rows.size(); ++i) EXPECT_EQ(std::isnan(rows[i]), i / 32 == 1) << i;
}

TEST(ReferenceTest, RoundsAsAPlainImplementationWould) {
  Pass pass;
  pass.output(pass.linear({.in = pass.input({2}), .weights = {{Tensor::from({1, 1}, 1, 2)}}}));
  const auto backend = open_backend(kReference);
  const Sequence sequence{2};
  const std::vector<float> rows{1, 0x1p-9F, 1, 0x1p-12F};
  const std::span<const float> input(rows);
  const auto run = [&](DType precision) {
    return first_output(*backend, *backend->prepare(pass, precision, {2, 1}), {{&sequence, 1}, {&input, 1}});
  };
  EXPECT_THAT(run(DType::kF32), ElementsAre(1 + 0x1p-9F, 1 + 0x1p-12F));
  EXPECT_THAT(run(DType::kF16), ElementsAre(1 + 0x1p-9F, 1));
  EXPECT_THAT(run(DType::kBF16), ElementsAre(1, 1));
}

}  // namespace
}  // namespace fuseline
