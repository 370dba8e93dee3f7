// The CUDA back end's decisions on the host, which need no GPU.
#include <cstring>
#include <set>

#include "kernels/gpu/gemm.h"
#include "kernels/gpu/host/forms.h"
#include "kernels/gpu/host/image_staging.h"
#include "kernels/gpu/host/staging.h"
#include "kernels/resample.h"
#include "kernels/token_bucket.h"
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
  Value in_bytes(Value in, Scales scales, Linear op = {}) {
    op.quantization = {ByteType::kInt8, scales, std::vector<float>(in.columns, 1),
                       std::vector<float>(in.columns)};
    return linear(in, 128, std::move(op));
  }
  Form form(Value value) const { return choose_forms(draft_.pass)[value.id]; }
  bool is_pending(Value value) const { return form(value).pending != nullptr; }

  check::Draft draft_{"forms"};
  Value x_ = draft_.pass.input({128});
};

TEST_F(FormsTest, APostNormIsLeftToItsReaders) {
  const Value y = normed();
  linear(linear(y, 64, {.activation = Activation::kGelu}), 128, {.residual = y});
  draft_.pass.pool({y});
  draft_.pass.output(y);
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
  draft_.pass.output(values[0].slice(0, 64));
  draft_.pass.attention({.q = values[1], .k = x_, .v = x_, .heads = 2});
  draft_.pass.pool({values[2], Pooling::kMax});
  linear(values[3].slice(0, 64), 64);
  linear(values[4], 128, {.residual = x_});
  linear(x_, 128, {.activation = Activation::kRelu, .residual = values[5]});
  for (const Value& value : values) EXPECT_FALSE(is_pending(value)) << "value " << value.id;
}

TEST_F(FormsTest, NormsActivationsAndAttentionStoreOnlyBytes) {
  const Value raw = linear(x_, 128, {.residual = x_});
  const Value with_sum = draft_.pass.norm({.in = raw, .weights = draft_.norm(128), .keeps_sum = true});
  draft_.pass.output(with_sum.slice(128, 128));
  const std::array<std::pair<Value, Scales>, 6> values = {{
      {normed(), Scales::kToken},
      {draft_.pass.norm({.in = raw, .weights = draft_.norm(128)}), Scales::kToken},
      {with_sum.slice(0, 128), Scales::kToken},
      {linear(x_, 200, {.activation = Activation::kGelu}), Scales::kBlock},
      {in_bytes(x_, Scales::kToken, {.activation = Activation::kGelu}), Scales::kCalibrated},
      {draft_.pass.attention({.q = x_, .k = x_, .v = x_, .heads = 2}), Scales::kCalibrated},
  }};
  for (const auto& [value, scales] : values) {
    const Value product = in_bytes(value, scales);
    EXPECT_EQ(form(value).bytes_for, product.id) << "value " << value.id;
    EXPECT_TRUE(form(value).only_bytes) << "value " << value.id;
  }
  EXPECT_FALSE(form(raw).has_moments);
}

TEST_F(FormsTest, AResidualKeepsItsNormPendingBesideBytes) {
  const Value narrow = normed();
  const Value wide = normed(1152);
  const Value first = in_bytes(narrow, Scales::kToken);
  linear(first, 128, {.residual = narrow});
  const Value late = normed();
  linear(x_, 128, {.residual = late});
  in_bytes(late, Scales::kToken);
  const Value product = in_bytes(wide, Scales::kToken);
  linear(product, 1152, {.residual = wide});
  EXPECT_TRUE(is_pending(narrow));
  EXPECT_EQ(form(narrow).bytes_for, -1);
  EXPECT_EQ(form(narrow).measured_by, first.id);
  EXPECT_EQ(form(late).measured_by, -1);
  EXPECT_EQ(form(wide).bytes_for, product.id);
  EXPECT_FALSE(form(wide).only_bytes);
}

TEST_F(FormsTest, OtherBytesTakeAKernelOfTheirOwn) {
  const std::array values = {linear(x_, 128), linear(x_, 128), linear(x_, 128),
                             linear(x_, 128, {.residual = x_}),
                             draft_.pass.attention({.q = x_, .k = x_, .v = x_, .heads = 2})};
  in_bytes(values[0], Scales::kToken);
  in_bytes(values[1].slice(0, 64), Scales::kBlock);
  draft_.pass.output(values[2]);
  for (const Value& value : std::span(values).subspan(2)) in_bytes(value, Scales::kBlock);
  for (const Value& value : values) EXPECT_EQ(form(value).bytes_for, -1) << "value " << value.id;
}

TEST(PackedRowTest, GivesEachThreadEightNeighbouringOutputs) {
  // The tensor cores give thread q of four the columns 8j + 2q and 8j + 2q + 1.
  for (int output = 0; output < 64; ++output) {
    EXPECT_EQ(packed_row(output) / 32, output / 32);
    EXPECT_EQ(packed_row(output) % 8 / 2, output % 32 / 8);
    EXPECT_EQ(packed_row(output) % 32 / 8 * 2 + packed_row(output) % 2, output % 8);
  }
}

TEST(PairedProductTest, PutsAPairInOneThreadAGroupApart) {
  std::set<int> products;
  for (int pair = 0; pair < 96; ++pair) {
    EXPECT_EQ(paired_product(pair, 1), paired_product(pair, 0) + 32);
    products.insert({paired_product(pair, 0), paired_product(pair, 1)});
  }
  EXPECT_EQ(products.size(), 192U);
  EXPECT_EQ(*products.rbegin(), 191);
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
  const std::vector<Tiling> tilings = {
      {128, Rows::kTokens}, {128, Rows::kSequences}, {64, Rows::kTokens, {.before = 10, .after = 0}}};
  const BatchLayout layout(rules, tilings, 512);
  const std::vector<Sequence> sequences = {{.length = 130}, {.length = 5}};
  const Batch batch = {.sequences = sequences};
  std::vector<std::byte> block(layout.most_bytes(), std::byte{0xff});
  ASSERT_LE(layout.write(batch, rules.check(batch), block.data()), block.size());
  EXPECT_EQ(*layout.claims(block.data()), 0);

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
  EXPECT_EQ(tiles(2), (Tiles{{130, 5, 130, 5}, {128, 2, 118, 12}, {0, 64, 0, 64}, {64, 64, 54, 74}}));
}

TEST(BatchLayoutTest, StagesEachImagesOwnPixelsAndSharesTablesBetweenEqualSizes) {
  constexpr int kImages = 40;  // Enough bytes for several threads to copy.
  const Resize op = {.width = 224, .height = 224, .patch = 16};
  Pass pass;
  pass.resize(op);
  const int tokens = kImages * op.rows_an_image();
  const BatchRules rules(pass, {.tokens = tokens, .sequences = kImages, .image_bytes = 16 << 20});
  const std::vector<Tiling> tilings;
  const BatchLayout layout(rules, tilings, tokens);
  // The last is so tall that the host resizes it.
  const std::array<ImageView, 4> sizes = {
      {{nullptr, 640, 480}, {nullptr, 360, 270}, {nullptr, 224, 224}, {nullptr, 3, 400}}};
  std::vector<std::vector<uint8_t>> pixels(kImages);
  std::vector<Sequence> sequences;
  for (int i = 0; i < kImages; ++i) {
    ImageView image = sizes[i % 4];
    pixels[i].assign(image.bytes(), i + 1);
    image.pixels = pixels[i].data();
    sequences.push_back({.length = op.rows_an_image(), .image = image});
  }
  const Batch batch = {.sequences = sequences};
  std::vector<std::byte> block(layout.most_bytes());
  const size_t written = layout.write(batch, rules.check(batch), block.data());
  ASSERT_LE(written, block.size());

  const ImageEntry* entries = layout.images(block.data());
  for (int i = 0; i < kImages; ++i) {
    SCOPED_TRACE(i);
    const ImageEntry& entry = entries[i];
    const ImageView staged = sizes[std::min(i % 4, 2)];
    const std::vector<uint8_t> expected(staged.bytes(), i + 1);
    ASSERT_LE(entry.pixels + expected.size(), written);
    EXPECT_EQ(std::memcmp(block.data() + entry.pixels, expected.data(), expected.size()), 0);
    EXPECT_EQ(entry.width, staged.width);
    ASSERT_EQ(entry.horizontal.taps > 0, i % 4 < 2);
    if (entry.horizontal.taps == 0) continue;
    EXPECT_EQ(entry.horizontal.offset, entries[i % 4].horizontal.offset);
    const ResampleTable down = Resampling(op, {staged.width, staged.height}).down;
    const auto* last = reinterpret_cast<const int32_t*>(block.data() + entry.vertical.offset) +
                       ptrdiff_t{op.height - 1} * (2 + entry.vertical.taps);
    EXPECT_EQ(std::pair(last[0], last[1]), std::pair(down.first.back(), down.count.back()));
  }
}

TEST(BatchLayoutTest, StagesOnlyWhatACropReadsAndLeavesAResizedImageAlone) {
  const Resize op = {.width = 224, .height = 224, .patch = 14, .short_side = 256};
  const std::vector<uint8_t> pixels(size_t{3} * 224 * 224, 7);
  const std::array<Sequence, 3> sequences = {{{.image = {pixels.data(), 1000, 1}},
                                              {.image = {pixels.data(), 224, 224}},
                                              {.image = {pixels.data(), 224, 224, true}}}};
  std::array<ImageEntry, 3> entries;
  std::vector<std::byte> block(most_staged_image_bytes(op, 3, 3 * std::ssize(pixels)));
  stage_images(op, sequences, entries.data(), block.data(), 0);
  EXPECT_EQ(entries[0].width, 2);
  EXPECT_EQ(entries[1].width, 198);
  EXPECT_EQ(entries[2].width, 224);
  EXPECT_EQ(entries[2].horizontal.taps, 0);
}

}  // namespace
}  // namespace fuseline::gpu
