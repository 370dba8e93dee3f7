// The CPU back end's vectorised loops, on each instruction set that this machine can run.
#include "kernels/cpu/instruction_sets.h"

// This must follow it.
#include <hwy/targets.h>

#include "kernels/check/check.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::check {
namespace {

TEST_F(CpuTest, EveryInstructionSet) {
  std::vector<Answers> cases;
  for (const char* name :
       {"small_bert_first_token", "attention_26_ragged", "linear_activation_tails", "norm_10", "pool_10",
        "attention_26_masks", "gate_32_to_37", "rotary_6_heads_3_1_rms"}) {
    cases.emplace_back(case_named(name), 1);
  }
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_EQ(run_cases(*open_backend(kCpu, {.guarded = true}), cases, {}).failure, "")
        << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace fuseline::check
