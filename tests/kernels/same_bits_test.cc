// A sequence's result depends neither on its batch, though the tile shapes do, nor on the optional outputs.
#include <algorithm>
#include <future>
#include <map>

#include "kernels/batch_shape.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::check {
namespace {

void expect_same_bits_in_every_batch(const Device& device, std::string_view name, DType precision) {
  const Problem problem = case_named(name).problem();
  const auto backend = open_tested(device, {.threads = 2});
  if (case_named(name).lacks(backend->info())) return;
  std::map<std::pair<size_t, int>, std::vector<float>> first_seen;  // By output and sample.
  int compared = 0;
  bool optional_outputs = false;
  for (const Picks& picks : problem.batches) {
    const Capacity room = room_for(problem, picks);
    if (device.kind == DeviceKind::kCpu && room.tokens > 700) continue;
    const auto program = backend->prepare(problem.pass, precision, room);
    optional_outputs = !optional_outputs;
    backend->submit(*program, OwnedBatch(problem, picks).view(/*timed=*/false, optional_outputs));
    const BatchResult result = backend->wait();
    const BatchShape shape = BatchRules(problem.pass, room).check(OwnedBatch(problem, picks).view());
    for (size_t output = 0; output < result.outputs.size(); ++output) {
      if (problem.pass.is_optional(output) && !optional_outputs) continue;
      const Value& value = problem.pass.outputs()[output];
      std::span<const float> rest = result.outputs[output];
      for (int s = 0; s < shape.sequences; ++s) {
        const int sample = picks[s];
        const size_t rows = shape.first_row(value.rows, s + 1) - shape.first_row(value.rows, s);
        const auto mine = rest.first(rows * value.columns);
        rest = rest.subspan(mine.size());
        const auto [seen, is_new] = first_seen.try_emplace({output, sample}, mine.begin(), mine.end());
        ASSERT_TRUE(std::ranges::equal(seen->second, mine))
            << name << ": output " << output << " of sample " << sample << ", among " << picks.size();
        compared += is_new ? 0 : 1;
      }
    }
  }
  EXPECT_GT(compared, 0);
}

TEST_F(CpuTest, SameBitsInEveryBatch) {
  for (const char* name : {"small_modernbert", "small_qwen3", "small_gemma", "small_t5",
                           "small_optional_outputs", "small_attention_72_masks", "small_autoencoder"})
    expect_same_bits_in_every_batch(kCpu, name, DType::kF32);
}

TEST_F(CudaTest, SameBitsInEveryBatch) {
  for (const char* name : {"bert_384", "vit_197_tokens", "modernbert_768", "t5_512", "optional_outputs_384",
                           "attention_128_causal_reach"})
    expect_same_bits_in_every_batch(kCuda, name, DType::kF16);
  for (const char* name : {"bert_768_first_token", "qwen3_1024", "gemma_768"})
    expect_same_bits_in_every_batch(kCuda, name, DType::kBF16);
}

TEST_F(CpuTest, BytesGiveTheSameBitsInEveryBatch) {
  for (const char* name :
       {"small_bytes_int8_all_gemma", "small_bytes_int8_all_optional_outputs",
        "bytes_int8_block_linear_72_to_1000_gelu_residual", "small_bytes_int8_block_after_activation_200"})
    expect_same_bits_in_every_batch(kCpu, name, DType::kF32);
}

TEST_F(CudaTest, BytesGiveTheSameBitsInEveryBatch) {
  for (const char* name : {"bytes_int8_all_bert_384", "bytes_int8_two_in_three_vit_197_tokens",
                           "bytes_fp8_two_in_three_modernbert_768", "bytes_int8_block_after_gate_2624"})
    expect_same_bits_in_every_batch(kCuda, name, DType::kF16);
  for (const char* name : {"bytes_fp8_all_qwen3_1024", "bytes_int8_two_in_three_gemma_768"})
    expect_same_bits_in_every_batch(kCuda, name, DType::kBF16);
}

// As `--device cuda:0,0` has them. They capture the same kernels at once, with different sizes.
TEST_F(CudaTest, BackEndsShareAGpu) {
  std::vector<std::future<void>> runs;
  for (const char* name : {"bert_384", "bert_384_first_token"}) {
    runs.push_back(std::async(std::launch::async, expect_same_bits_in_every_batch, kCuda, name, DType::kF16));
  }
  for (std::future<void>& run : runs) run.get();
}

}  // namespace
}  // namespace fuseline::check
