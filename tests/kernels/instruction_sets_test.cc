// The CPU back end's vectorised loops, on each instruction set that this machine can run.
#include "kernels/cpu/instruction_sets.h"

// This must follow it.
#include <hwy/targets.h>

#include <cmath>

#include "kernels/check/check.h"
#include "kernels/cpu/byte_gemm.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::check {
namespace {

TEST_F(CpuTest, EveryInstructionSet) {
  std::vector<Answers> cases;
  for (const char* name :
       {"small_bert_first_token", "attention_26_ragged", "linear_activation_tails", "norm_10", "pool_10",
        "attention_26_masks", "gate_32_to_37", "rotary_6_heads_3_1_rms", "bytes_int8_token_extremes",
        "bytes_int8_block_extremes", "bytes_int8_calibrated_extremes",
        "small_bytes_int8_block_linear_588_to_10", "bytes_int8_token_gate_32_to_37", "small_autoencoder",
        "group_norm_21_in_3", "small_generate_t5_gated", "generate_choice_unaligned",
        "generate_source_attention_5"}) {
    cases.emplace_back(case_named(name), 1);
  }
  cpu::hold_for_test(cpu::Held::kWide);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_EQ(run_cases(*open_backend(kCpu, {.guarded = true}), cases, {}).failure, "")
        << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
  cpu::hold_for_test({});
}

// Three products of 300 inputs, one for each kind of scales, with every `step`th weight 1 or -1 and the rest
// 0.
Problem products_of_signs(int step) {
  constexpr int kInputs = 300;
  constexpr int kOutputs = 200;
  Draft d("signs");
  add_short_sequences(d);
  const Value in = d.input(kInputs);
  std::vector<float> signs = d.tensor(kOutputs, kInputs).floats();
  for (size_t i = 0; i < signs.size(); ++i) signs[i] = i % step == 0 ? std::copysign(1.0F, signs[i]) : 0;
  const LinearWeights weights{Tensor::from(std::move(signs), kOutputs, kInputs), d.tensor(1, kOutputs)};
  for (const Scales scales : {Scales::kCalibrated, Scales::kToken, Scales::kBlock}) {
    const Value out = d.pass.linear({.in = in, .weights = {weights}});
    d.pass.quantize(
        out.id, {ByteType::kInt8, scales, std::vector<float>(kInputs, 100), std::vector<float>(kInputs, 9)});
    d.pass.output(out);
  }
  d.batches_of_tokens(std::array{1, 3, 5, 9, 13, 17, 25, 33, 49, 65, 97, 129, 161, 700});
  return std::move(static_cast<Problem&>(d));
}

std::vector<float> results_of(const Problem& problem, cpu::Held held) {
  cpu::hold_for_test(held);
  const auto backend = open_backend(kCpu, {.threads = 2, .guarded = true});
  const auto program = backend->prepare(problem.pass, DType::kF32, room_for(problem, problem.batches.back()));
  cpu::hold_for_test({});
  std::vector<float> results;
  for (const Picks& picks : problem.batches) {
    backend->submit(*program, OwnedBatch(problem, picks).view());
    for (const std::span<const float> output : backend->wait().outputs)
      results.insert(results.end(), output.begin(), output.end());
  }
  return results;
}

// With every other weight 0 no pair of products can saturate, so oneDNN's way is tested on any processor.
TEST_F(CpuTest, BothWaysToMultiplyBytesGiveTheSameBits) {
  const Problem problem = products_of_signs(cpu::held_here() == cpu::Held::kUnsigned ? 1 : 2);
  EXPECT_TRUE(results_of(problem, cpu::Held::kUnsigned) == results_of(problem, cpu::Held::kWide));
}

TEST_F(CpuTest, Int8WeightsTakeAQuarterOfTheMemory) {
  const auto bytes_held = [](std::string_view name) {
    const auto backend = open_backend(kCpu);
    const Pass pass = case_named(name).problem().pass;
    const auto prepare = [&] { return backend->prepare(pass, DType::kF32, {.tokens = 1, .sequences = 1}); };
    const auto first = prepare();
    const int64_t with_the_arena = backend->memory_bytes();
    const auto second = prepare();
    return backend->memory_bytes() - with_the_arena;
  };
  EXPECT_LT(bytes_held("bytes_int8_token_linear_768_to_2304") * 100, bytes_held("linear_768_to_2304") * 26);
}

}  // namespace
}  // namespace fuseline::check
