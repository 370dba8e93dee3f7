// The table of cases on every back end. --gtest_filter='*Cuda*' runs it on a GPU, and '*Cuda*small_*' runs
// the part of it that suits compute-sanitizer.
#include <gtest/gtest.h>

#include <algorithm>
#include <iostream>

#include "base/cpus.h"
#include "base/status.h"
#include "kernels/check/check.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::check {
namespace {

void expect_right(Backend& backend, std::span<Answers> cases, const CheckOptions& options) {
  const Verdict verdict = run_cases(backend, cases, options);
  if (!verdict.skipped.empty()) GTEST_SKIP() << verdict.skipped;
  std::cout << text("  {}: {} batches, worst error {:.2f} of the tolerance\n", dtype_name(options.precision),
                    verdict.batches, verdict.worst);
  EXPECT_GT(verdict.batches, 0);
  if (!verdict.failure.empty()) ADD_FAILURE() << verdict.failure;
}

void expect_right_on(const Device& device, const std::vector<std::string>& names, BackendOptions options) {
  std::vector<Answers> cases;
  cases.reserve(names.size());
  const DeviceInfo info = open_tested(device, options)->info();
  for (const std::string& name : names) {
    if (!case_named(name).lacks(info)) cases.emplace_back(case_named(name), usable_cpus());
  }
  if (cases.empty()) GTEST_SKIP() << "the device lacks this 8-bit type";
  if (device.kind == DeviceKind::kCpu) {
    expect_right(*open_tested(device, options), cases, {.most_tokens = 2500});
    return;
  }
  for (const DType precision : {DType::kF16, DType::kBF16}) {
    const auto steering = std::make_shared<tuning::Steering>();
    options.chooser = steering;
    expect_right(*open_tested(device, options), cases, {.precision = precision, .steering = steering.get()});
  }
}

std::vector<std::string> case_names() {
  std::vector<std::string> names;
  for (const Case& each : all_cases()) names.push_back(each.name);
  return names;
}

// A CPU only imitates FP8, and the small cases are enough to check that.
std::vector<std::string> cpu_case_names() {
  std::vector<std::string> names = case_names();
  std::erase_if(names, [](const std::string& name) { return name.starts_with("bytes_fp8"); });
  return names;
}

std::string name_of(const testing::TestParamInfo<std::string>& info) { return info.param; }

class CpuCase : public CpuTest, public testing::WithParamInterface<std::string> {};
class CudaCase : public CudaTest, public testing::WithParamInterface<std::string> {};

TEST_P(CpuCase, Matches) {
  expect_right_on(kCpu, {GetParam()}, {.threads = 2, .guarded = true, .imitates_fp8 = true});
}
TEST_P(CudaCase, Matches) { expect_right_on(kCuda, {GetParam()}, {.guarded = true}); }

INSTANTIATE_TEST_SUITE_P(Table, CpuCase, testing::ValuesIn(cpu_case_names()), name_of);
INSTANTIATE_TEST_SUITE_P(Table, CudaCase, testing::ValuesIn(case_names()), name_of);

// The later programs make the shared arena grow under the earlier ones.
std::vector<std::string> several_models() {
  return {"small_bert", "small_vit_first_token", "chain_post_norm_72",    "small_bert_first_token",
          "small_vit",  "small_gemma",           "small_optional_outputs"};
}

TEST_F(CpuTest, ProgramsShareABackEnd) {
  expect_right_on(kCpu, several_models(), {.threads = 2, .guarded = true});
}
TEST_F(CudaTest, ProgramsShareABackEnd) { expect_right_on(kCuda, several_models(), {.guarded = true}); }

// As in serving: values reuse each other's memory, and dead rows hold what the last batch left.
TEST_F(CpuTest, ValuesShareMemory) { expect_right_on(kCpu, several_models(), {.threads = 2}); }
std::vector<std::string> models_in_int8() {
  return {"small_bytes_int8_all_bert",
          "small_vit",
          "small_bytes_int8_all_gemma",
          "small_bytes_int8_odd_modernbert",
          "small_bytes_int8_all_optional_outputs",
          "small_bytes_int8_after_layer_111"};
}
TEST_F(CpuTest, BytesShareMemory) { expect_right_on(kCpu, models_in_int8(), {.threads = 2}); }
TEST_F(CudaTest, BytesShareMemory) {
  std::vector<std::string> names = models_in_int8();
  names.insert(names.end(), {"bytes_int8_all_bert_384", "bytes_fp8_even_bert_384",
                             "bytes_int8_two_in_three_vit_197_tokens",
                             "bytes_int8_block_after_activation_4304", "small_bytes_fp8_two_in_three_qwen3"});
  expect_right_on(kCuda, names, {});
}
TEST_F(CudaTest, ValuesShareMemory) {
  std::vector<std::string> names = several_models();
  names.insert(names.end(),
               {"bert_384", "bert_768_first_token", "vit_197_tokens", "chain_post_norm_unusual_readers",
                "small_modernbert", "small_qwen3", "small_t5", "optional_outputs_384"});
  expect_right_on(kCuda, names, {});
}

// The thread count decides how weights are cut into panels.
TEST_F(CpuTest, AnyThreadCount) {
  for (const int threads : {1, 5}) {
    expect_right_on(
        kCpu,
        {"small_bert", "small_vit", "small_linear_384_to_384_residual_norm", "small_qwen3",
         "rotary_80_heads_4_2", "small_bytes_int8_block_after_gate_136", "small_bytes_int8_all_bert"},
        {.threads = threads, .guarded = true});
  }
}

}  // namespace
}  // namespace fuseline::check
