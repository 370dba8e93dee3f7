// The check must fail when a back end is wrong.
#include "kernels/check/check.h"

#include <deque>
#include <functional>
#include <set>

#include "tests/kernels/fixtures.h"

namespace fuseline::check {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// The reference, with two batches in flight and a fault that a test chooses.
class FaultyBackend final : public Backend {
 public:
  std::function<void(std::vector<float>&)> spoil = [](std::vector<float>&) {};
  std::function<DType(DType)> computes_in = [](DType asked) { return asked; };
  size_t most_in_flight = 0;

  const DeviceInfo& info() const override { return info_; }
  int64_t memory_bytes() const override { return 0; }
  bool finished() override { return true; }
  double replay() override { return inner_->replay(); }

  std::unique_ptr<Program> prepare(const Pass& pass, DType precision, const Capacity& capacity) override {
    return inner_->prepare(pass, computes_in(precision), capacity);
  }

  void submit(Program& program, const Batch& batch) override {
    inner_->submit(program, batch);
    const BatchResult result = inner_->wait();
    queue_.emplace_back(result, std::vector(result.outputs[0].begin(), result.outputs[0].end()));
    most_in_flight = std::max(most_in_flight, queue_.size());
  }

  BatchResult wait() override {
    BatchResult result;
    std::tie(result, output_) = std::move(queue_.front());
    queue_.pop_front();
    spoil(output_);
    result.outputs = {output_};
    return result;
  }

 private:
  DeviceInfo info_{.in_flight = 2};
  std::unique_ptr<Backend> inner_ = open_backend(kReference);
  std::deque<std::pair<BatchResult, std::vector<float>>> queue_;
  std::vector<float> output_;
};

class CheckTest : public testing::Test {
 protected:
  Verdict run(DType precision) { return run_cases(backend_, {&answers_, 1}, {.precision = precision}); }

  FaultyBackend backend_;
  Answers answers_{case_named("small_linear_64_to_192"), 1};
};

TEST_F(CheckTest, APlainImplementationUsesHalfTheTolerance) {
  for (const DType precision : {DType::kF16, DType::kBF16}) {
    const Verdict verdict = run(precision);
    EXPECT_EQ(verdict.failure, "");
    EXPECT_EQ(verdict.worst, 0.5);
    EXPECT_EQ(verdict.batches, 5);
  }
  EXPECT_EQ(backend_.most_in_flight, 2);
}

TEST_F(CheckTest, FindsOneWrongElement) {
  for (const auto& [precision, error] :
       {std::pair{DType::kF32, 1e-4F}, {DType::kF16, 0.02F}, {DType::kBF16, 0.2F}}) {
    backend_.spoil = [error](std::vector<float>& out) {
      if (out.size() == size_t{300} * 192) out[299 * 192 + 130] += error;
    };
    EXPECT_THAT(run(precision).failure,
                AllOf(HasSubstr("small_linear_64_to_192"), HasSubstr("300 tokens"),
                      HasSubstr(" 1 bad elements"), HasSubstr("row 299, column 130: got")));
  }
}

TEST_F(CheckTest, FindsNan) {
  backend_.spoil = [](std::vector<float>& out) { out[5] = std::numeric_limits<float>::quiet_NaN(); };
  EXPECT_THAT(run(DType::kBF16).failure, AllOf(HasSubstr("(1 not finite)"), HasSubstr("column 5: got nan")));
}

TEST_F(CheckTest, FindsAMissingRow) {
  backend_.spoil = [](std::vector<float>& out) { out.resize(out.size() - 192); };
  EXPECT_THAT(run(DType::kF32).failure, HasSubstr("has 0 elements, not 192"));
}

TEST_F(CheckTest, FindsALowerPrecisionThanWasAskedFor) {
  backend_.computes_in = [](DType asked) { return asked == DType::kF32 ? DType::kF16 : DType::kBF16; };
  EXPECT_THAT(run(DType::kF32).failure, HasSubstr("bad elements"));
  EXPECT_THAT(run(DType::kF16).failure, HasSubstr("bad elements"));
}

TEST_F(CheckTest, NamesTheBatchThatThrew) {
  backend_.spoil = [](std::vector<float>&) { fail(Code::kInternal, "a guard changed"); };
  expect_error(Code::kInternal, "small_linear_64_to_192 in fp16, batch 0 (129 tokens",
               [&] { run(DType::kF16); });
}

TEST_F(CheckTest, OnlyAnOptionalCaseMayBeRefused) {
  backend_.computes_in = [](DType) -> DType { fail(Code::kUnsupported, "not this shape"); };
  expect_error(Code::kUnsupported, "not this shape", [&] { run(DType::kF16); });
  answers_ = Answers(case_named("attention_8_ragged"), 1);
  EXPECT_EQ(run(DType::kF16).skipped, "not this shape");
}

TEST(CasesTest, NamesAreUnique) {
  std::set<std::string> names;
  for (const Case& each : all_cases()) EXPECT_TRUE(names.insert(each.name).second) << each.name;
}

}  // namespace
}  // namespace fuseline::check
