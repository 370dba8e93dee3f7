// The table of cases on the emulated AMD GPU.
#include <iostream>

#include "kernels/check/check.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::check {
namespace {

// The emulator is slow, so larger batches of several sequences are left out.
constexpr int kMostTokens = 140;

// Some cases have no batch that small.
int most_tokens(std::span<Answers> cases) {
  int most = kMostTokens;
  for (const Answers& each : cases) {
    int least = std::numeric_limits<int>::max();
    for (const Picks& picks : each.problem().batches) {
      const Capacity room = room_for(each.problem(), picks);
      least = std::min(least, room.sequences > 1 ? room.tokens : 0);
    }
    most = std::max(most, least);
  }
  return most;
}

void expect_right(std::span<Answers> cases, DType precision, bool every_candidate, bool guarded = true) {
  const auto steering = std::make_shared<tuning::Steering>();
  const auto backend = open_backend(kHip, {.guarded = guarded, .chooser = steering});
  const Verdict verdict = run_cases(*backend, cases,
                                    {.precision = precision,
                                     .most_tokens = most_tokens(cases),
                                     .steering = every_candidate ? steering.get() : nullptr});
  if (!verdict.skipped.empty()) {
    EXPECT_THAT(verdict.skipped,
                testing::ContainsRegex("head size must be|size of a head|no convolution for AMD"));
    GTEST_SKIP() << verdict.skipped;
  }
  std::cout << text("  {}: {} batches, worst error {:.2f} of the tolerance\n", dtype_name(precision),
                    verdict.batches, verdict.worst);
  EXPECT_GT(verdict.batches, 0);
  EXPECT_EQ(verdict.failure, "");
}

std::vector<std::string> names_in_16_bits() {
  std::vector<std::string> names;
  for (const Case& each : all_cases()) {
    if (!each.lacks({})) names.push_back(each.name);
  }
  return names;
}

class AmdCase : public testing::TestWithParam<std::string> {};

TEST_P(AmdCase, Matches) {
  Answers answers(case_named(GetParam()), 1);
  const bool small = GetParam().starts_with("small_");
  expect_right({&answers, 1}, DType::kF16, small);
  if (small) expect_right({&answers, 1}, DType::kBF16, false);
}

INSTANTIATE_TEST_SUITE_P(Table, AmdCase, testing::ValuesIn(names_in_16_bits()),
                         [](const auto& info) { return info.param; });

// As in serving: values reuse each other's memory, and the arena grows under the earlier programs.
TEST(AmdTest, ProgramsShareAnArena) {
  std::vector<Answers> cases;
  for (const char* name : {"small_bert", "small_vit", "small_qwen3", "small_t5"})
    cases.emplace_back(case_named(name), 1);
  expect_right(cases, DType::kF16, false, false);
}

}  // namespace
}  // namespace fuseline::check
