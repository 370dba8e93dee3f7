// The C API's products and picture ops. tests/python holds their numbers to PyTorch's.
#include <functional>

#include "kernels/include/fuseline_kernels.h"
#include "tests/kernels/fixtures.h"

namespace fuseline {
namespace {

class CProductsTest : public testing::Test {
 protected:
  template <typename Op>
  static auto refuser(FuselineStatus (*call)(const Op*, void*), const Op& good) {
    return [=](const std::string& part, const std::function<void(Op&)>& spoil) {
      Op op = good;
      spoil(op);
      EXPECT_EQ(call(&op, nullptr), FUSELINE_INVALID_ARGUMENT) << part;
      EXPECT_THAT(fuseline_last_error(), testing::HasSubstr(part));
    };
  }

  static std::vector<uint16_t> halves(std::vector<float> values) {
    std::vector<uint16_t> bits(values.size());
    from_floats(DType::kF16, values.data(), bits.data(), values.size());
    bits.resize(8, 0x7fff);  // NaN
    return bits;
  }

  std::vector<uint16_t> x_ = halves({1, 2, -3}), out_ = halves({});
  FuselineRows in_rows_ = {x_.data(), 8}, out_rows_ = {out_.data(), 8};
  std::vector<float> memory_ = std::vector<float>(1 << 14);
};

TEST_F(CProductsTest, LinearTakesTransposedWeightsAndAddsAfterItsActivation) {
  const std::vector<uint16_t> weight = halves({1, 4, 2, 5, 3, -6});
  const std::vector<uint16_t> bias = halves({0.5F, 1});
  const FuselineWeights weights = {sizeof weights, weight.data(), bias.data(), 1, 2, 0, 0, 2, 3, 0, 0,
                                   FUSELINE_FP16};
  ASSERT_LE(fuseline_packed_bytes(&weights), memory_.size() * sizeof(float));
  ASSERT_EQ(fuseline_pack_weights(&weights, memory_.data(), nullptr), FUSELINE_OK);
  const FuselineLinear op = {sizeof op, in_rows_, out_rows_,     in_rows_, memory_.data(), nullptr, 1,
                             3,         2,        FUSELINE_FP16, 0,        FUSELINE_RELU};
  ASSERT_EQ(fuseline_linear(&op, nullptr), FUSELINE_OK);
  const std::vector<uint16_t> right = halves({1, 35});
  EXPECT_EQ(std::pair(out_[0], out_[1]), std::pair(right[0], right[1]));

  const auto refused = refuser(fuseline_linear, op);
  refused("rows must be from 0", [](auto& bad) { bad.rows = -1; });
  refused("outputs must be from 1", [](auto& bad) { bad.outputs = 0; });
  refused("activation must be from 0 to 6, not 7", [](auto& bad) { bad.activation = 7; });
  refused("FUSELINE_FP8, not 1", [](auto& bad) { bad.byte_type = FUSELINE_FP16; });
  refused("packed must not be null", [](auto& bad) { bad.packed = nullptr; });
  refused("stride of x must be a multiple of 8 from 3", [](auto& bad) { bad.x.stride = 3; });
  refused("residual must be at a multiple of 16", [&](auto& bad) { bad.residual.data = &x_[1]; });
}

TEST_F(CProductsTest, InvalidWeightsHaveNoSize) {
  const FuselineWeights weights = {.struct_size = sizeof weights,
                                   .outputs = 1,
                                   .inputs = 4096,
                                   .height = 4096,
                                   .width = 4096,
                                   .type = FUSELINE_FP16};
  EXPECT_EQ(fuseline_packed_bytes(&weights), 0);
  EXPECT_THAT(fuseline_last_error(), testing::HasSubstr("the weights of an output must be from"));
  EXPECT_EQ(fuseline_packed_bytes(nullptr), 0);
}

TEST_F(CProductsTest, PictureOpsNameWhatIsWrong) {
  const FuselineConv2d conv = {sizeof conv, in_rows_, out_rows_, {}, memory_.data(), {1},
                               {1},         1,        3,         2,  FUSELINE_FP16};
  const auto refused = refuser(fuseline_conv2d, conv);
  refused("spans 5 pixels, but the padded picture only 2", [](auto& bad) { bad.down = {1, 3, 1, 2, 1}; });
  refused("padding must be from 0", [](auto& bad) { bad.across.after = -1; });
  refused("a picture's pixels", [](auto& bad) { bad.across.pixels = bad.down.pixels = 1 << 20; });
  EXPECT_EQ(fuseline_conv2d(&conv, nullptr), FUSELINE_UNSUPPORTED);

  const FuselineGroupNorm norm = {
      sizeof norm, in_rows_, out_rows_, memory_.data(), nullptr, memory_.data(), 1, 1, 3, 1, FUSELINE_FP16};
  const auto refused_norm = refuser(fuseline_group_norm, norm);
  refused_norm("3 channels cannot make 2 equal groups", [](auto& bad) { bad.groups = 2; });
  refused_norm("0 or FUSELINE_SILU", [](auto& bad) { bad.activation = FUSELINE_GELU; });
  refused_norm("scratch must not be null", [](auto& bad) { bad.scratch = nullptr; });
}

TEST_F(CProductsTest, AmdHasNoBytes) {
  const FuselineLayerNormQuantize op = {sizeof op,      in_rows_, out_rows_, nullptr,       nullptr,
                                        memory_.data(), 1,        3,         FUSELINE_FP16, FUSELINE_INT8};
  EXPECT_EQ(fuseline_layer_norm_quantize(&op, nullptr), FUSELINE_UNSUPPORTED);
  EXPECT_THAT(fuseline_last_error(), testing::HasSubstr("no int8 kernels for hip:0"));
  EXPECT_STREQ(fuseline_runtime(), "hip");
}

}  // namespace
}  // namespace fuseline
