// Recording a pass, and the rules that its batches must follow.
#include "kernels/include/pass.h"

#include <functional>

#include "kernels/batch_shape.h"
#include "tests/kernels/fixtures.h"

namespace fuseline {
namespace {

using testing::ElementsAre;

Tensor zeros(int64_t rows, int64_t columns) {
  return Tensor::from(std::vector<float>(rows * columns), rows, columns);
}

NormWeights norm_of(int columns) { return {zeros(1, columns), zeros(1, columns)}; }

template <typename Call>
void expect_refused(const std::string& part, const Call& call) {
  expect_error(Code::kInvalidArgument, part, call);
}

class PassTest : public testing::Test {
 protected:
  Pass pass_;
  Value x_ = pass_.input({8});
  Value pooled_ = pass_.pool({x_});
};

TEST_F(PassTest, LinearPartsStandSideBySide) {
  const Value out = pass_.linear({.in = x_, .weights = {{zeros(4, 8)}, {zeros(2, 8), zeros(1, 2)}}});
  EXPECT_EQ(out.id, 2);
  EXPECT_EQ(out.columns, 6);
  const auto [left, middle, right] = out.split<3>();
  EXPECT_EQ(right.first_column, 4);
  EXPECT_EQ(right.slice(1, 1).first_column, 5);
}

TEST_F(PassTest, LinearRefusesWrongShapesAndRecordsNothing) {
  const auto refused = [&](const std::string& part, Linear op) {
    op.in = x_;
    if (op.weights.empty()) op.weights = {{zeros(8, 8)}};
    expect_refused(part, [&] { pass_.linear(op); });
  };
  refused("qkv: the matrix must be 4x8, not 4x7", {.name = "qkv", .weights = {{zeros(4, 7)}}});
  refused("the bias must be 1x4, not 1x8", {.weights = {{zeros(4, 8), zeros(1, 8)}}});
  refused("the residual must have 8 columns, not 4", {.residual = x_.slice(0, 4)});
  refused("the residual must have a row a token", {.residual = pooled_});
  refused("the position table must be 3x8", {.positions = zeros(3, 4)});
  refused("not both", {.residual = x_, .positions = zeros(3, 8)});
  refused("the norm's gain must be 1x8", {.norm = norm_of(4)});
  refused("the norm's bias must be 1x8", {.norm = {zeros(1, 8), zeros(1, 4)}});
  expect_refused("no columns", [&] { pass_.linear({.in = x_}); });
  EXPECT_EQ(pass_.steps().size(), 2);
}

TEST_F(PassTest, AGateNeedsTwoLikeMatricesAndNothingAfter) {
  const LinearWeights four{zeros(4, 8)};
  const auto refused = [&](const std::string& part, Linear op) {
    op.in = x_;
    op.gated = true;
    expect_refused(part, [&] { pass_.linear(op); });
  };
  refused("two matrices of one shape", {.weights = {four}});
  refused("two matrices of one shape", {.weights = {four, {zeros(2, 8)}}});
  refused("go with no residual", {.weights = {four, four}, .residual = x_});
  refused("go with no residual", {.weights = {four, four}, .norm = norm_of(8)});
  EXPECT_EQ(pass_.linear({.in = x_, .weights = {four, four}, .gated = true}).columns, 4);
}

TEST_F(PassTest, RotaryPositionsNeedWholeHeadsAndMatchingNorms) {
  const LinearWeights head{zeros(4, 8)};
  const NormWeights rms{.gain = zeros(1, 4), .kind = NormKind::kRms};
  const Linear good{.in = x_, .weights = {{zeros(8, 8)}, head, head}, .rotary = {{1, 0.5F}, rms, rms}};
  EXPECT_EQ(pass_.linear(good).columns, 16);
  const auto refused = [&](const std::string& part, const std::function<void(Linear&)>& spoil) {
    Linear op = good;
    spoil(op);
    expect_refused(part, [&] { pass_.linear(op); });
  };
  refused("Q, K and V", [](Linear& op) { op.weights.pop_back(); });
  refused("whole heads", [](Linear& op) { op.weights[1] = {zeros(6, 8)}; });
  refused("a row a token", [&](Linear& op) { op.in = pooled_; });
  refused("no activation or gate", [](Linear& op) { op.activation = Activation::kRelu; });
  refused("no activation or gate", [](Linear& op) { op.gated = true; });
  refused("go with no residual", [](Linear& op) { op.positions = zeros(3, 16); });
  refused("the norm's gain must be 1x4", [](Linear& op) { op.rotary.key_norm = {}; });
  refused("an RMS kind", [](Linear& op) { op.rotary.query_norm.kind = NormKind::kLayer; });
  refused("with no bias", [](Linear& op) { op.rotary.key_norm.bias = zeros(1, 4); });
  refused("the same epsilon", [](Linear& op) { op.rotary.key_norm.epsilon = 1; });
  refused("heads with a norm can have no bias", [](Linear& op) { op.weights[1].bias = zeros(1, 4); });
}

TEST_F(PassTest, KeptSumsAndFurtherPoolingsWidenTheResult) {
  EXPECT_EQ(pass_.norm({.in = x_, .weights = {.gain = zeros(1, 8)}, .keeps_sum = true}).columns, 16);
  EXPECT_EQ(pass_.pool({.in = x_, .also = {Pooling::kMax, Pooling::kLast}}).columns, 24);
}

TEST_F(PassTest, AStepIsOptionalIfOnlyOptionalOutputsNeedIt) {
  const Value shared = pass_.norm({.in = x_, .weights = norm_of(8)});
  const Value head = pass_.linear({.in = shared, .weights = {{zeros(4, 8)}}});
  pass_.optional_output(pass_.pool({head}));
  pass_.optional_output(shared);
  pass_.output(pass_.pool({shared}));
  EXPECT_THAT(pass_.optional_steps(), ElementsAre(false, false, false, true, true, false));
}

TEST_F(PassTest, ValuesMustLieInsideAnEarlierResult) {
  for (const Value& value :
       {Value{}, Value{.id = 2, .columns = 8}, x_.slice(4, 5), x_.slice(-1, 2), x_.slice(0, 0)}) {
    expect_refused("no part of an earlier step's result", [&] { pass_.output(value); });
    expect_refused("no part of an earlier step's result", [&] { pass_.pool({value}); });
  }
}

TEST_F(PassTest, AttentionRecordsItsDefaults) {
  EXPECT_EQ(pass_.attention({.q = pooled_, .k = x_, .v = x_, .heads = 2}).rows, Rows::kSequences);
  const auto& op = std::get<Attention>(pass_.steps().back().op);
  EXPECT_EQ(op.key_heads, 2);
  EXPECT_EQ(op.scale, 0.5F);
}

TEST_F(PassTest, AttentionRefusesWrongShapes) {
  expect_refused("do not divide into 0 heads", [&] { pass_.attention({x_, x_, x_, 0}); });
  expect_refused("do not divide into 3 heads", [&] { pass_.attention({x_, x_, x_, 3}); });
  expect_refused("with 3 key heads", [&] { pass_.attention({x_, x_, x_, 4, 3}); });
  expect_refused("k must have 4 columns", [&] { pass_.attention({x_, x_, x_, 2, 1}); });
  expect_refused("v must have a row a token", [&] { pass_.attention({x_, x_, pooled_, 2}); });
  expect_refused("scale must be positive", [&] { pass_.attention({x_, x_, x_, 2, 2, -1}); });
  expect_refused("reach cannot be negative",
                 [&] { pass_.attention({.q = x_, .k = x_, .v = x_, .heads = 2, .reach = -1}); });
  expect_refused("the bias must be 2x5, not 2x4",
                 [&] { pass_.attention({.q = x_, .k = x_, .v = x_, .heads = 2, .bias = zeros(2, 4)}); });
  expect_refused("the bias must be 2x3, not 1x3",
                 [&] { pass_.attention({.q = x_, .k = x_, .v = x_, .heads = 2, .bias = zeros(1, 3)}); });
}

TEST_F(PassTest, OtherOpsRefuseWrongShapes) {
  expect_refused("the position table must be 5x8",
                 [&] { pass_.embed({zeros(9, 8), zeros(5, 4), {}, norm_of(8)}); });
  expect_refused("the norm's gain", [&] { pass_.embed({.words = zeros(9, 8), .norm = norm_of(4)}); });
  for (const int id : {-1, 4}) {
    expect_refused("rows after the padding id's",
                   [&] { pass_.embed({.words = zeros(9, 8), .positions = zeros(5, 8), .padding_id = id}); });
  }
  expect_refused("rows after the padding id's",
                 [&] { pass_.embed({.words = zeros(9, 8), .padding_id = 1}); });
  expect_refused("the norm's gain must be 1x8",
                 [&] { pass_.norm({.in = x_, .weights = norm_of(8), .inner = norm_of(4)}); });
  expect_refused("a second step",
                 [&] { pass_.pool({.in = x_, .normalize = true, .also = {Pooling::kMax}}); });
  expect_refused("the norm's gain", [&] { pass_.norm({.in = x_}); });
  expect_refused("patches of 16", [&] { pass_.resize({.width = 8, .height = 32, .patch = 16}); });
  expect_refused("patches of 0", [&] { pass_.resize({.width = 8, .height = 8}); });
}

TEST_F(PassTest, InputsAndOutputsOutlastThePass) {
  const Value out =
      pass_.feed_forward({.in = pooled_, .up = {zeros(16, 8)}, .down = {zeros(8, 16)}, .residual = pooled_});
  pass_.norm({.in = out, .weights = norm_of(8)});
  pass_.output(out);
  EXPECT_THAT(pass_.last_uses(), ElementsAre(5, 3, 3, 5, 4));
}

TEST_F(PassTest, WorkFollowsLiveRows) {
  pass_.linear({.in = x_, .weights = {{zeros(4, 8)}}});
  pass_.attention({x_, x_, x_, 2});
  const BatchShape shape{.tokens = 5, .sequences = 2, .longest = 3, .lengths = {2, 3}};
  const Work linear = WorkModel(pass_.steps()[2], DType::kF16)(shape);
  EXPECT_EQ(linear.flops, 2 * 5 * 8 * 4);
  EXPECT_EQ(linear.bytes, 2 * (5 * 8 + 8 * 4 + 5 * 4));
  EXPECT_EQ(WorkModel(pass_.steps()[3], DType::kF16)(shape).flops, 4 * 13 * 8);
}

TEST_F(PassTest, AGateHasTheWorkOfBothMatrices) {
  pass_.linear({.in = x_, .weights = {{zeros(4, 8)}, {zeros(4, 8)}}, .gated = true});
  const Work work =
      WorkModel(pass_.steps().back(), DType::kF16)({.tokens = 5, .sequences = 1, .lengths = {5}});
  EXPECT_EQ(work.flops, 2 * 5 * 8 * 8);
  EXPECT_EQ(work.bytes, 2 * (5 * 8 + 8 * 8 + 5 * 4));
}

TEST_F(PassTest, AttentionCountsOnlyThePairsThatItsMasksLeave) {
  const BatchShape shape{.tokens = 13, .sequences = 3, .longest = 9, .lengths = {1, 3, 9}};
  for (const Value q : {x_, pooled_}) {
    for (const bool causal : {false, true}) {
      for (const std::optional<int> reach : {std::optional<int>(), {0}, {1}, {2}, {8}, {100}}) {
        int pairs = 0;
        for (const int length : shape.lengths) {
          for (int pair = 0; pair < (q.rows == Rows::kTokens ? length : 1) * length; ++pair) {
            const int distance = pair % length - pair / length;
            if (!(causal && distance > 0) && std::abs(distance) <= reach.value_or(length)) ++pairs;
          }
        }
        pass_.attention({.q = q, .k = x_, .v = x_, .heads = 2, .causal = causal, .reach = reach});
        EXPECT_EQ(WorkModel(pass_.steps().back(), DType::kF16)(shape).flops, 4 * 8 * pairs)
            << "causal " << causal << ", reach " << reach.value_or(-1);
      }
    }
  }
}

BatchShape measure(const Pass& pass, const std::vector<Sequence>& sequences,
                   const std::vector<std::span<const float>>& inputs = {}) {
  return BatchRules(pass, {.tokens = 6, .sequences = 3, .image_bytes = 20}).check({sequences, inputs});
}

TEST(BatchRulesTest, MeasuresABatchThatFillsTheCapacity) {
  const BatchShape shape = measure({}, {{3}, {1}, {2}});
  EXPECT_EQ(shape.tokens, 6);
  EXPECT_EQ(shape.sequences, 3);
  EXPECT_EQ(shape.longest, 3);
  EXPECT_EQ(shape.lengths, (std::vector{3, 1, 2}));
}

TEST(BatchRulesTest, RefusesWhatDoesNotFit) {
  expect_refused("has 0 sequences", [] { measure({}, {}); });
  expect_refused("has 4 sequences", [] { measure({}, {{1}, {1}, {1}, {1}}); });
  expect_refused("7 tokens", [] { measure({}, {{3}, {4}}); });
  expect_refused("4294967296 tokens", [] { measure({}, {{1 << 30}, {1 << 30}, {1 << 30}, {1 << 30}}); });
  expect_refused("sequence 1 is empty", [] { measure({}, {{3}, {0}}); });
  expect_refused("its prompt cannot have 3", [] { measure({}, {{.length = 3, .prompt_rows = 3}}); });
  expect_refused("its prompt cannot have -1", [] { measure({}, {{.length = 3, .prompt_rows = -1}}); });
  expect_refused("must have room", [] { return BatchRules({}, {.tokens = 4}); });
}

TEST(BatchRulesTest, IdsMustLieInsideTheTables) {
  Pass pass;
  pass.embed({zeros(9, 8), zeros(3, 8), zeros(2, 8), norm_of(8)});
  using Ids = std::vector<int32_t>;
  const auto run = [&](int length, const Ids& ids, const Ids& types = {}) {
    return measure(pass, {{length, ids, types}});
  };
  EXPECT_EQ(run(3, {0, 8, 4}, {0, 1, 1}).tokens, 3);
  expect_refused("token id 9, outside 0 to 8", [&] { run(2, {0, 9}); });
  expect_refused("token id -1", [&] { run(1, {-1}); });
  expect_refused("type id 2, outside 0 to 1", [&] { run(1, {0}, {2}); });
  expect_refused("the model has 3 positions", [&] { run(4, {1, 1, 1, 1}); });
  expect_refused("2 rows, but 1 ids", [&] { run(2, {1}); });
  expect_refused("1 type ids", [&] { run(2, {1, 1}, {0}); });
}

TEST(BatchRulesTest, ThePositionTableLimitsTheLength) {
  const std::vector<int32_t> ids(6);
  const auto run = [&](const Embed& op, int length) {
    Pass pass;
    pass.embed(op);
    return measure(pass, {{length, std::span(ids).first(length)}}).tokens;
  };
  EXPECT_EQ(run({.words = zeros(9, 8)}, 6), 6);
  const Embed padded{.words = zeros(9, 8), .positions = zeros(5, 8), .padding_id = 1};
  EXPECT_EQ(run(padded, 3), 3);
  expect_refused("the model has 3 positions", [&] { run(padded, 4); });
}

TEST(BatchRulesTest, ImagesMustBePresentAndFit) {
  Pass pass;
  pass.resize({.width = 4, .height = 2, .patch = 2, .leading_rows = 1});
  const std::vector<uint8_t> pixels(12);
  const Sequence image{.length = 3, .image = {pixels.data(), 2, 2}};
  EXPECT_EQ(measure(pass, {image}).image_bytes, 12);
  expect_refused("24 image bytes", [&] { measure(pass, {image, image}); });
  expect_refused("sequence 0 has no image", [&] { measure(pass, {{3}}); });
  expect_refused("an image makes 3", [&] { measure(pass, {{.length = 2, .image = image.image}}); });
}

TEST(BatchRulesTest, InputsMustHaveTheBatchsRows) {
  Pass pass;
  pass.input({4});
  pass.input({2, Rows::kSequences});
  const std::vector<float> tokens(12);
  const std::vector<float> sequences(4);
  EXPECT_EQ(measure(pass, {{1}, {2}}, {tokens, sequences}).tokens, 3);
  expect_refused("takes 2 input matrices, not 1", [&] { measure(pass, {{1}, {2}}, {tokens}); });
  expect_refused("input matrix 1 has 4 numbers, not 2", [&] { measure(pass, {{3}}, {tokens, sequences}); });
}

}  // namespace
}  // namespace fuseline
