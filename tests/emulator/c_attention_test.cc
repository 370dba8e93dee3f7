// Attention and its gradients through the C API, on the emulator, whose memory is the host's.
#include <random>

#include "kernels/include/fuseline_kernels.h"
#include "tests/emulator/plain_attention.h"
#include "tests/kernels/fixtures.h"

namespace fuseline {
namespace {

constexpr float kUnseen = -std::numeric_limits<float>::infinity();
constexpr uint16_t kNan = 0x7fff;

struct Setting {
  const char* name;
  int queries = 0, keys = 0, size = 0;
  int heads = 2, key_heads = 2;
  int type = FUSELINE_FP16;
  int mask = 0;  // Its type.
  bool causal = false;
  int window = 0;
  int batch = 1;

  DType dtype() const { return type == FUSELINE_FP16 ? DType::kF16 : DType::kBF16; }
};

// [batch, rows, heads, size], as a transposed view has it, with NaN after each head.
class StridedHeads {
 public:
  StridedHeads(const Setting& s, int heads, int rows, std::mt19937* random = nullptr)
      : s_(s),
        heads_(heads),
        rows_(rows),
        bits_(size_t{1} * s.batch * rows * heads * (s.size + 8) + 8, kNan) {
    std::normal_distribution<float> normal(0, 1.5F);
    for (size_t i = 0; random != nullptr && i + 8 < bits_.size(); ++i) {
      const float value = normal(*random);
      if (!is_gap(i)) from_floats(s.dtype(), &value, &bits_[i], 1);
    }
  }

  FuselineHeads view() {
    const int64_t head = s_.size + 8;
    return {bits_.data(), head * heads_ * rows_, head, head * heads_};
  }

  PlainRows read(int batch, int head) {
    PlainRows all;
    std::vector<float> row(s_.size);
    const FuselineHeads at = view();
    for (int r = 0; r < rows_; ++r) {
      to_floats(s_.dtype(), &bits_[batch * at.batch_stride + head * at.head_stride + r * at.row_stride],
                row.data(), row.size());
      all.emplace_back(row.begin(), row.end());
    }
    return all;
  }

  // Allows two steps of the type at the head's largest value.
  void expect(const char* name, int batch, int head, const PlainRows& right) {
    const PlainRows got = read(batch, head);
    double largest = 0;
    for (const PlainRow& row : right) {
      for (const double value : row) largest = std::max(largest, std::abs(value));
    }
    const double tolerance = 1e-4 + largest * (s_.type == FUSELINE_FP16 ? 0x1p-9 : 0x1p-6);
    int wrong = 0;
    for (int i = 0; i < rows_ * s_.size; ++i)
      wrong += std::abs(got[i / s_.size][i % s_.size] - right[i / s_.size][i % s_.size]) <= tolerance ? 0 : 1;
    for (size_t i = 0; i < bits_.size(); ++i) wrong += is_gap(i) && bits_[i] != kNan ? 1 : 0;
    EXPECT_EQ(wrong, 0) << name << " of head " << head << " in member " << batch;
  }

 private:
  bool is_gap(size_t index) const { return static_cast<int>(index % (s_.size + 8)) >= s_.size; }

  Setting s_;
  int heads_, rows_;
  std::vector<uint16_t> bits_;
};

// [heads, keys, queries], shared by the batch. It leaves query 1 no key.
class RandomMask {
 public:
  RandomMask(const Setting& s, std::mt19937& random)
      : s_(s), terms_(size_t{1} * s.heads * s.keys * s.queries) {
    for (size_t i = 0; s.mask != 0 && i < terms_.size(); ++i) {
      const float term = s.mask == FUSELINE_BOOL ? 0 : static_cast<float>(random() % 17) / 4 - 2;
      terms_[i] = i % s.queries == 1 || random() % 3 == 0 ? kUnseen : term;
      seen_.push_back(terms_[i] == kUnseen ? 0 : 1 + i % 255);
    }
    narrow_.resize(terms_.size());
    from_floats(s.dtype(), terms_.data(), narrow_.data(), terms_.size());
  }

  FuselineMask view() const {
    const void* data = narrow_.data();
    if (s_.mask == FUSELINE_FP32) data = terms_.data();
    if (s_.mask == FUSELINE_BOOL) data = seen_.data();
    return {s_.mask != 0 ? data : nullptr, 0, int64_t{s_.keys} * s_.queries, 1, s_.queries, s_.mask};
  }

  double at(int head, int query, int key) const {
    if ((s_.causal && key > query) || (s_.window > 0 && std::abs(query - key) >= s_.window)) return kUnseen;
    return terms_[(head * s_.keys + key) * s_.queries + query];
  }

 private:
  Setting s_;
  std::vector<float> terms_;
  std::vector<uint16_t> narrow_;
  std::vector<uint8_t> seen_;
};

class CAttention : public testing::TestWithParam<Setting> {};

TEST_P(CAttention, MatchesWithItsGradients) {
  const Setting& s = GetParam();
  std::mt19937 random(s.queries);
  StridedHeads q(s, s.heads, s.queries, &random);
  StridedHeads k(s, s.key_heads, s.keys, &random);
  StridedHeads v(s, s.key_heads, s.keys, &random);
  StridedHeads of_out(s, s.heads, s.queries, &random);
  StridedHeads out(s, s.heads, s.queries);
  StridedHeads of_q(s, s.heads, s.queries);
  StridedHeads of_k(s, s.key_heads, s.keys);
  StridedHeads of_v(s, s.key_heads, s.keys);
  const RandomMask mask(s, random);
  std::vector<float> log_sum_exp(size_t{1} * s.batch * s.heads * s.queries);
  std::vector<float> scratch(log_sum_exp.size());
  const FuselineAttention op = {
      sizeof op, q.view(),         k.view(),  v.view(), out.view(),  mask.view(), log_sum_exp.data(),
      s.batch,   s.heads,          s.queries, s.keys,   s.key_heads, s.size,      s.type,
      0,         s.causal ? 1 : 0, s.window};
  const FuselineAttentionGradients gradients = {sizeof gradients, of_out.view(), of_q.view(),
                                                of_k.view(),      of_v.view(),   scratch.data()};
  ASSERT_EQ(fuseline_attention(&op, nullptr), FUSELINE_OK) << fuseline_last_error();
  const bool has_gradients = s.size <= 160;
  ASSERT_EQ(fuseline_attention_backward(&op, &gradients, nullptr),
            has_gradients ? FUSELINE_OK : FUSELINE_UNSUPPORTED);

  const auto zeros = [&](int rows) { return PlainRows(rows, PlainRow(s.size)); };
  const int group = s.heads / s.key_heads;
  for (int pair = 0; pair < s.batch * s.key_heads; ++pair) {
    const int batch = pair / s.key_heads;
    const int key_head = pair % s.key_heads;
    PlainRows right_of_k = zeros(s.keys);
    PlainRows right_of_v = zeros(s.keys);
    for (int head = key_head * group; head < (key_head + 1) * group; ++head) {
      const PlainAttention plain = {q.read(batch, head), k.read(batch, key_head), v.read(batch, key_head),
                                    1 / std::sqrt(s.size), [&](int i, int j) { return mask.at(head, i, j); }};
      const PlainRows given = of_out.read(batch, head);
      PlainRows right_out;
      PlainRows right_of_q = zeros(s.queries);
      for (int i = 0; i < s.queries; ++i) {
        double right = 0;
        const PlainRow weights = plain.weights(i, right);
        const float got = log_sum_exp[(batch * s.heads + head) * s.queries + i];
        EXPECT_TRUE(got == right || std::abs(got - right) < 1e-3) << got << " is not " << right;
        right_out.push_back(plain.out(weights));
        plain.add_gradients(i, weights, given[i], right_of_q, right_of_k, right_of_v);
      }
      out.expect("out", batch, head, right_out);
      if (has_gradients) of_q.expect("dQ", batch, head, right_of_q);
    }
    if (has_gradients) of_k.expect("dK", batch, key_head, right_of_k);
    if (has_gradients) of_v.expect("dV", batch, key_head, right_of_v);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Direct, CAttention,
    testing::Values(
        Setting{.name = "small_grouped", .queries = 33, .keys = 70, .size = 8, .heads = 4, .batch = 2},
        Setting{.name = "one_query", .queries = 1, .keys = 129, .size = 64},
        Setting{.name = "no_keys", .queries = 5, .keys = 0, .size = 32},
        Setting{.name = "text_keys_40", .queries = 257, .keys = 77, .size = 40},
        Setting{.name = "causal_80", .queries = 193, .keys = 193, .size = 80, .causal = true},
        Setting{.name = "causal_more_keys", .queries = 70, .keys = 260, .size = 24, .causal = true},
        Setting{.name = "window_past_keys", .queries = 300, .keys = 131, .size = 32, .window = 20},
        Setting{.name = "bool_mask_160",
                .queries = 130,
                .keys = 65,
                .size = 160,
                .key_heads = 1,
                .mask = FUSELINE_BOOL},
        Setting{.name = "small_fp32_mask",
                .queries = 40,
                .keys = 37,
                .size = 128,
                .type = FUSELINE_BF16,
                .mask = FUSELINE_FP32,
                .batch = 2},
        Setting{.name = "bf16_mask_causal",
                .queries = 129,
                .keys = 140,
                .size = 136,
                .type = FUSELINE_BF16,
                .mask = FUSELINE_BF16,
                .causal = true},
        Setting{.name = "fp16_mask_200", .queries = 65, .keys = 97, .size = 200, .mask = FUSELINE_FP16}),
    [](const auto& info) { return info.param.name; });

TEST(CApiTest, NamesWhatIsWrong) {
  alignas(16) std::array<uint16_t, 16> memory = {};
  const FuselineHeads heads = {memory.data(), 8, 8, 8};
  const FuselineAttention good = {.struct_size = sizeof good,
                                  .q = heads,
                                  .k = heads,
                                  .v = heads,
                                  .out = heads,
                                  .batch = 1,
                                  .heads = 1,
                                  .queries = 1,
                                  .keys = 1,
                                  .head_size = 8,
                                  .type = FUSELINE_FP16};
  const auto refused = [&](const std::string& part, const std::function<void(FuselineAttention&)>& spoil) {
    FuselineAttention op = good;
    spoil(op);
    EXPECT_EQ(fuseline_attention(&op, nullptr), FUSELINE_INVALID_ARGUMENT) << part;
    EXPECT_THAT(fuseline_last_error(), testing::HasSubstr(part));
  };
  refused("struct_size must be", [](auto& op) { op.struct_size = 0; });
  refused("FUSELINE_BF16, not 3", [](auto& op) { op.type = FUSELINE_FP32; });
  refused("1 heads cannot share 2 key heads", [](auto& op) { op.key_heads = 2; });
  refused("up to 256, not 12", [](auto& op) { op.head_size = 12; });
  refused("-1 keys", [](auto& op) { op.keys = -1; });
  refused("2000000000 x 1 heads", [](auto& op) { op.batch = 2'000'000'000; });
  refused("a finite scale", [](auto& op) { op.scale = kUnseen; });
  refused("the mask's type", [&](auto& op) { op.mask = {.data = memory.data(), .type = FUSELINE_BF16}; });
  refused("v must not be null", [](auto& op) { op.v.data = nullptr; });
  refused("but k is at", [&](auto& op) { op.k.data = &memory[1]; });
  refused("strides of 8, 8 and 4", [](auto& op) { op.q.row_stride = 4; });
  refused("row stride of out", [](auto& op) { op.out.row_stride = -8; });
  EXPECT_EQ(fuseline_attention(nullptr, nullptr), FUSELINE_INVALID_ARGUMENT);

  const FuselineAttentionGradients gradients = {sizeof gradients, heads, heads, heads, heads};
  EXPECT_EQ(fuseline_attention_backward(&good, &gradients, nullptr), FUSELINE_INVALID_ARGUMENT);
  EXPECT_THAT(fuseline_last_error(), testing::HasSubstr("log_sum_exp and scratch"));
}

TEST(CApiTest, AddsAndNormalises) {
  const auto halves = [](std::array<float, 2> values) {
    std::array<uint16_t, 2> bits = {};
    from_floats(DType::kBF16, values.data(), bits.data(), 2);
    return bits;
  };
  auto x = halves({1, -5});
  auto residual = halves({2, 2});
  const auto weight = halves({1, 3});
  const FuselineAddRmsNorm op = {.struct_size = sizeof op,
                                 .x = x.data(),
                                 .residual = residual.data(),
                                 .weight = weight.data(),
                                 .rows = 1,
                                 .columns = 2,
                                 .type = FUSELINE_BF16,
                                 .gemma = 1};
  ASSERT_EQ(fuseline_add_rms_norm(&op, nullptr), FUSELINE_OK);
  EXPECT_EQ(residual, halves({3, -3}));
  EXPECT_EQ(x, halves({2, -4}));
}

}  // namespace
}  // namespace fuseline
