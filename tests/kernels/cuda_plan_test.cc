// The CUDA back end's decisions on the host, which need no GPU.
#include <set>

#include "kernels/cuda/forms.h"
#include "kernels/cuda/sm90/gemm.h"
#include "kernels/cuda/staging.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::gpu {
namespace {

class FormsTest : public testing::Test {
 protected:
  Value linear(Value in, int outputs, Linear op = {}) {
    op.in = in;
    op.weights = {draft_.weights(outputs, in.columns)};
    return draft_.pass.linear(std::move(op));
  }
  Value normed(int columns = 128) { return linear(x_, columns, {.norm = draft_.norm(columns)}); }
  Form form(Value value) const { return choose_forms(draft_.pass)[value.id]; }
  bool is_pending(Value value) const { return form(value).pending != nullptr; }

  check::Draft draft_{"forms"};
  Value x_ = draft_.pass.input({128});
};

TEST_F(FormsTest, APostNormIsLeftToItsReaders) {
  const Value y = normed();
  linear(linear(y, 64, {.activation = Activation::kGelu}), 128, {.residual = y});
  draft_.pass.pool({y});
  EXPECT_TRUE(is_pending(y));
  EXPECT_TRUE(form(y).has_moments);
}

TEST_F(FormsTest, APreNormSharesItsInputsMemory) {
  const Value raw = linear(x_, 128, {.residual = x_});
  const Value y = draft_.pass.norm({.in = raw, .weights = draft_.norm(128)});
  linear(y, 64);
  EXPECT_TRUE(is_pending(y));
  EXPECT_EQ(form(y).owner, raw.id);
  EXPECT_TRUE(form(raw).has_moments);
  EXPECT_FALSE(is_pending(raw));
}

TEST_F(FormsTest, AnyOtherReaderGetsANormKernel) {
  const std::array values = {normed(), normed(), normed(),   normed(),
                             normed(), normed(), normed(72), normed(1152)};
  draft_.pass.output(values[0]);
  draft_.pass.attention({.q = values[1], .k = x_, .v = x_, .heads = 2});
  draft_.pass.pool({values[2], Pooling::kMax});
  linear(values[3].slice(0, 64), 64);
  linear(values[4], 128, {.residual = x_});
  linear(x_, 128, {.activation = Activation::kRelu, .residual = values[5]});
  for (const Value& value : values) EXPECT_FALSE(is_pending(value)) << "value " << value.id;
}

TEST(PackedRowTest, GivesEachThreadEightNeighbouringOutputs) {
  // The tensor cores give thread q of four the columns 8j + 2q and 8j + 2q + 1.
  for (int output = 0; output < 64; ++output) {
    EXPECT_EQ(sm90::packed_row(output) / 32, output / 32);
    EXPECT_EQ(sm90::packed_row(output) % 8 / 2, output % 32 / 8);
    EXPECT_EQ(sm90::packed_row(output) % 32 / 8 * 2 + sm90::packed_row(output) % 2, output % 8);
  }
}

TEST(TokenBucketTest, HoldsItsBatchWithLittleToSpare) {
  constexpr int kCapacity = 16896;
  std::set<int> buckets;
  for (int tokens = 1; tokens <= kCapacity; ++tokens) {
    const int bucket = token_bucket(tokens, kCapacity);
    ASSERT_GE(bucket, tokens);
    ASSERT_LE(bucket, std::min(kCapacity, tokens + std::max(63, tokens / 8)));
    buckets.insert(bucket);
  }
  EXPECT_LT(buckets.size(), 60U);
}

TEST(BatchLayoutTest, ListsEveryQueryOnceWithTheShortestSequencesFirst) {
  const BatchRules rules(Pass(), {.tokens = 512, .sequences = 8});
  const std::vector<Tiling> tilings = {{128, Rows::kTokens}, {128, Rows::kSequences}};
  const BatchLayout layout(rules, tilings, 512);
  const std::vector<Sequence> sequences = {{.length = 130}, {.length = 5}};
  const Batch batch = {.sequences = sequences};
  std::vector<std::byte> block(layout.most_bytes());
  ASSERT_LE(layout.write(batch, rules.check(batch), block.data()), block.size());

  using Tiles = std::vector<std::array<int, 4>>;
  const auto tiles = [&](size_t tiling) {
    Tiles list;
    for (const auto& [first_query, queries, first_key, keys] :
         std::span(layout.tiles(block.data(), tiling), *layout.tile_count(block.data(), tiling).live)) {
      list.push_back({first_query, queries, first_key, keys});
    }
    return list;
  };
  EXPECT_EQ(*layout.rows(block.data(), Rows::kTokens).live, 135);
  EXPECT_EQ(tiles(0), (Tiles{{130, 5, 130, 5}, {0, 128, 0, 130}, {128, 2, 0, 130}}));
  EXPECT_EQ(tiles(1), (Tiles{{1, 1, 130, 5}, {0, 1, 0, 130}}));
}

}  // namespace
}  // namespace fuseline::gpu
