// A sequence's result on a GPU does not depend on its batch, though the tile shapes do.
#include <algorithm>
#include <future>
#include <map>

#include "tests/kernels/fixtures.h"

namespace fuseline::check {
namespace {

void expect_same_bits_in_every_batch(std::string_view name, DType precision) {
  const Problem problem = case_named(name).problem();
  const auto backend = open_backend(kCuda);
  std::map<std::pair<size_t, int>, std::vector<float>> first_seen;  // By output and sample.
  int compared = 0;
  for (const Picks& picks : problem.batches) {
    const auto program = backend->prepare(problem.pass, precision, room_for(problem, picks));
    backend->submit(*program, OwnedBatch(problem, picks).view());
    const BatchResult result = backend->wait();
    for (size_t output = 0; output < result.outputs.size(); ++output) {
      const Value& value = problem.pass.outputs()[output];
      std::span<const float> rest = result.outputs[output];
      for (const int sample : picks) {
        const size_t rows = value.rows == Rows::kTokens ? problem.samples[sample].length : 1;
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

TEST_F(CudaTest, SameBitsInEveryBatch) {
  expect_same_bits_in_every_batch("bert_384", DType::kF16);
  expect_same_bits_in_every_batch("bert_768_first_token", DType::kBF16);
  expect_same_bits_in_every_batch("vit_197_tokens", DType::kF16);
}

// As `--device cuda:0,0` has them. They capture the same kernels at once, with different sizes.
TEST_F(CudaTest, BackEndsShareAGpu) {
  std::vector<std::future<void>> runs;
  for (const char* name : {"bert_384", "bert_384_first_token"}) {
    runs.push_back(std::async(std::launch::async, expect_same_bits_in_every_batch, name, DType::kF16));
  }
  for (std::future<void>& run : runs) run.get();
}

}  // namespace
}  // namespace fuseline::check
