// The check must fail when a back end is wrong.
#include "kernels/check/check.h"

#include <deque>
#include <functional>
#include <random>
#include <set>

#include "kernels/check/calibration.h"
#include "kernels/reference/bytes.h"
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
  std::function<void(Linear&)> misread;  // Only for a pass of inputs, norms and products.
  std::function<void(std::vector<float>&)> disturb = [](std::vector<float>&) {};  // Gets the first input.
  size_t most_in_flight = 0;

  const DeviceInfo& info() const override { return info_; }
  int64_t memory_bytes() const override { return 0; }
  bool finished() override { return true; }
  double replay() override { return inner_->replay(); }

  std::unique_ptr<Program> prepare(const Pass& pass, DType precision, const Capacity& capacity) override {
    return inner_->prepare(misread ? as_misread(pass) : pass, computes_in(precision), capacity);
  }

  void submit(Program& program, const Batch& batch) override {
    std::vector<std::span<const float>> inputs(batch.inputs.begin(), batch.inputs.end());
    std::vector<float> first(inputs[0].begin(), inputs[0].end());
    disturb(first);
    inputs[0] = first;
    inner_->submit(program, {batch.sequences, inputs, batch.timed});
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
  Pass as_misread(const Pass& pass) const {
    Pass copy;
    for (Step step : pass.steps()) {
      if (const auto* input = std::get_if<Input>(&step.op)) copy.input(*input);
      if (const auto* norm = std::get_if<Norm>(&step.op)) copy.norm(*norm);
      if (auto* linear = std::get_if<Linear>(&step.op)) {
        misread(*linear);
        copy.linear(*linear);
      }
    }
    copy.output(pass.outputs()[0]);
    return copy;
  }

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

// An 8-bit product after a norm, where bytes may flip. The back end rounds nothing, as a fused kernel would.
class ByteCheckTest : public CheckTest, public testing::WithParamInterface<ByteType> {
 protected:
  ByteCheckTest() {
    const auto write = [](Draft& d) {
      add_short_sequences(d);
      const Value normed = d.pass.norm({.in = d.input(384), .weights = d.norm(384)});
      d.pass.output(d.pass.linear({.in = normed, .weights = {d.weights(72, 384)}}));
      quantize(d, GetParam(), [](const Step&) { return Scales::kToken; });
      d.batch_of_all();
    };
    answers_ = Answers({"bytes_after_norm", write}, 1);
    backend_.computes_in = [](DType) { return DType::kF32; };
  }

  // `change` gets each weight, with its output and its input.
  void misread_weights(const std::function<void(float&, size_t, size_t)>& change) {
    backend_.misread = [change](Linear& op) {
      Tensor& matrix = op.weights[0].matrix;
      std::vector<float> weights = matrix.floats();
      for (size_t i = 0; i < weights.size(); ++i) change(weights[i], i / matrix.columns, i % matrix.columns);
      matrix = Tensor::from(std::move(weights), matrix.rows, matrix.columns);
    };
  }
};

TEST_P(ByteCheckTest, AllowsAnyOtherRounding) {
  std::minstd_rand random;
  for (const auto& [precision, error] : {std::pair{DType::kF16, 0x1p-11F}, {DType::kBF16, 0x1p-8F}}) {
    std::uniform_real_distribution<float> noise(1 - error, 1 + error);
    backend_.disturb = [&](std::vector<float>& in) {
      for (float& x : in) x *= noise(random);
    };
    for (int trial = 0; trial < 20; ++trial) {
      const Verdict verdict = run(precision);
      ASSERT_EQ(verdict.failure, "");
      ASSERT_GT(verdict.worst, 0.1);
    }
  }
}

TEST_P(ByteCheckTest, FindsAWrongScale) {
  const float factor = GetParam() == ByteType::kInt8 ? 1.02F : 480.0F / 448;
  misread_weights([=](float& weight, size_t, size_t) { weight *= factor; });
  EXPECT_THAT(run(DType::kF16).failure, HasSubstr("bad elements"));
}

// No byte of an `Input` can flip.
TEST_P(ByteCheckTest, FindsASlightlyWrongScaleAfterAnInput) {
  answers_ =
      Answers(case_named(GetParam() == ByteType::kInt8 ? "small_bytes_int8_token_linear_64_to_192"
                                                       : "small_bytes_fp8_calibrated_linear_64_to_192"),
              1);
  EXPECT_EQ(run(DType::kF16).failure, "");
  misread_weights([](float& weight, size_t, size_t) { weight *= 128.0F / 127; });
  EXPECT_THAT(run(DType::kF16).failure, HasSubstr("bad elements"));
}

// The input goes without its offsets, though the bias makes up for them.
TEST_P(ByteCheckTest, FindsDroppedOffsets) {
  backend_.misread = [](Linear& op) {
    LinearWeights& weights = op.weights[0];
    std::vector<float> bias = weights.bias.floats();
    std::vector<float> row(op.in.columns);
    for (int64_t c = 0; c < std::ssize(bias); ++c) {
      weights.matrix.read_row(c, row.data());
      bias[c] += static_cast<float>(reference::weight_bytes(op.quantization.value(), row).bias);
    }
    weights.bias = Tensor::from(std::move(bias), 1, weights.matrix.rows);
    std::ranges::fill(op.quantization.value().offsets, 0);
  };
  EXPECT_THAT(run(DType::kBF16).failure, HasSubstr("bad elements"));
}

// The last tile of outputs misses the last 8 inputs.
TEST_P(ByteCheckTest, FindsAWrongTileEdge) {
  misread_weights(
      [](float& weight, size_t output, size_t input) { weight = output >= 64 && input >= 376 ? 0 : weight; });
  EXPECT_THAT(run(DType::kBF16).failure, HasSubstr("columns 64 to 71"));
}

INSTANTIATE_TEST_SUITE_P(Bytes, ByteCheckTest, testing::Values(ByteType::kInt8, ByteType::kFp8),
                         [](const auto& info) { return std::string(byte_type_name(info.param)); });

TEST(CasesTest, NamesAreUnique) {
  std::set<std::string> names;
  for (const Case& each : all_cases()) EXPECT_TRUE(names.insert(each.name).second) << each.name;
}

}  // namespace
}  // namespace fuseline::check
