// The 8-bit contract, apart from the table: its conversions, its NaNs, and who refuses it.
#include <cmath>

#include "kernels/reference/bytes.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::check {
namespace {

// By the definition of E4M3 in Micikevicius et al., "FP8 Formats for Deep Learning", table 1.
float e4m3(int byte) {
  const int exponent = byte >> 3 & 15;
  const auto fraction = static_cast<float>(byte & 7) / 8;
  const float size = exponent == 0 ? std::ldexp(fraction, -6) : std::ldexp(1 + fraction, exponent - 7);
  return byte < 128 ? size : -size;
}

TEST(BytesTest, EveryFp8Value) {
  EXPECT_EQ(e4m3(0x7e), 448);
  EXPECT_EQ(e4m3(0x01), 0x1p-9F);
  for (int byte = 0; byte < 256; ++byte) {
    if (byte % 128 == 127) {
      EXPECT_TRUE(std::isnan(from_byte(ByteType::kFp8, byte)));
      continue;
    }
    EXPECT_EQ(from_byte(ByteType::kFp8, byte), e4m3(byte));
    EXPECT_EQ(to_byte(ByteType::kFp8, e4m3(byte)), byte);
  }
}

TEST(BytesTest, TiesGoToTheEvenByte) {
  const auto expect_between = [](ByteType type, uint8_t byte, float value, float next) {
    const float tie = (value + next) / 2;
    const auto next_byte = static_cast<uint8_t>(byte + 1);
    EXPECT_EQ(to_byte(type, tie), byte % 2 == 0 ? byte : next_byte) << tie;
    EXPECT_EQ(to_byte(type, std::nextafter(tie, value)), byte) << tie;
    EXPECT_EQ(to_byte(type, std::nextafter(tie, next)), next_byte) << tie;
  };
  for (int byte = 0; byte < 256; ++byte) {
    if (byte % 128 < 126) expect_between(ByteType::kFp8, byte, e4m3(byte), e4m3(byte + 1));
    const auto whole = static_cast<float>(static_cast<int8_t>(byte));
    EXPECT_EQ(from_byte(ByteType::kInt8, byte), whole);
    if (byte != 127) expect_between(ByteType::kInt8, byte, whole, whole + 1);
  }
}

TEST(BytesTest, ConversionsSaturate) {
  for (const float large : {464.0F, 480.0F, 1e30F, INFINITY}) {
    EXPECT_EQ(to_byte(ByteType::kFp8, large), 0x7e);
    EXPECT_EQ(to_byte(ByteType::kFp8, -large), 0xfe);
    EXPECT_EQ(to_byte(ByteType::kInt8, large), 0x7f);
    EXPECT_EQ(to_byte(ByteType::kInt8, -large), 0x80);
  }
  EXPECT_EQ(to_byte(ByteType::kInt8, 127.5F), 0x7f);
  EXPECT_EQ(to_byte(ByteType::kInt8, NAN), 0);
  EXPECT_EQ(to_byte(ByteType::kFp8, NAN) % 128, 127);
}

// The reference and the back ends share `quantize_weights`, so the table cannot find a fault in it.
TEST(BytesTest, AProductWorkedByHand) {
  const Quantization how{.factors = {2, 0.5F, 1}, .offsets = {1, 0, -4}};
  const reference::ByteRow weights = reference::weight_bytes(how, std::vector<float>{508, -5.2F, 40});
  EXPECT_THAT(weights.bytes, testing::ElementsAre(127, -5, 20));  // Of 254, -10.4 and 40.
  EXPECT_THAT(weights.scales, testing::ElementsAre(2));
  EXPECT_EQ(weights.bias, -254 + 4 * 40);
  const reference::ByteRow input = reference::input_bytes(how, std::vector<float>{2, -127, 14.3F}.data());
  EXPECT_THAT(input.bytes, testing::ElementsAre(10, -127, 21));  // Of 5, -63.5 and 10.3.
  EXPECT_THAT(input.scales, testing::ElementsAre(0.5F));
  EXPECT_EQ(reference::multiply(how, input, weights, false), 1270 + 635 + 420 - 94);
}

TEST(BytesTest, ShortSumsKeep14Bits) {
  const Quantization how{.type = ByteType::kFp8, .factors = std::vector<float>(64)};
  const auto sum = [&](float small, bool short_sums) {
    reference::ByteRow input{.bytes = std::vector<float>(64, small), .scales = {1}};
    reference::ByteRow weights{.bytes = std::vector<float>(64, 1), .scales = {1}};
    input.bytes[0] = weights.bytes[0] = 128;
    return reference::multiply(how, input, weights, short_sums);
  };
  EXPECT_EQ(sum(3, false), 16384 + 63 * 3);
  EXPECT_EQ(sum(3, true), 16384 + 63 * 2);
  EXPECT_EQ(sum(-1.5F, true), 16384);
}

void expect_nan_to_stay_in_its_row(const Device& device, DType precision, ByteType type) {
  const auto backend = open_tested(device, {.imitates_fp8 = true});
  for (const Scales scales : {Scales::kCalibrated, Scales::kToken, Scales::kBlock}) {
    if (type == ByteType::kFp8 && scales == Scales::kBlock) continue;
    if (std::ranges::count(backend->info().byte_types, type) == 0) continue;
    Draft d("nan");
    d.sequences({1, 1, 1});
    const Value out = d.pass.linear({.in = d.input(200), .weights = {d.weights(8, 200)}});
    d.pass.quantize(out.id, {type, scales, std::vector<float>(200, 16), std::vector<float>(200)});
    d.pass.output(out);
    d.samples[1].inputs = d.samples[0].inputs;
    d.samples[0].inputs[0][150] = 0;
    d.samples[1].inputs[0][150] = NAN;
    const auto program = backend->prepare(d.pass, precision, room_for(d, {0, 1, 2}));
    backend->submit(*program, OwnedBatch(d, {0, 1, 2}).view());
    const std::span<const float> got = backend->wait().outputs[0];
    for (int c = 0; c < 8; ++c) {
      EXPECT_TRUE(std::isfinite(got[c]) && std::isfinite(got[16 + c]));
      const bool read_as_zero = type == ByteType::kInt8 && scales == Scales::kCalibrated;
      EXPECT_TRUE(read_as_zero ? got[8 + c] == got[c] : std::isnan(got[8 + c]))
          << Scheme{type, scales}.name() << ": " << got[8 + c];
    }
  }
}

TEST(BytesTest, NanStaysInItsRow) {
  for (const ByteType type : {ByteType::kInt8, ByteType::kFp8})
    expect_nan_to_stay_in_its_row(kReference, DType::kF16, type);
}
TEST_F(CpuTest, NanStaysInItsRowOfBytes) {
  expect_nan_to_stay_in_its_row(kCpu, DType::kF32, ByteType::kInt8);
}
TEST_F(CudaTest, NanStaysInItsRowOfBytes) {
  for (const ByteType type : {ByteType::kInt8, ByteType::kFp8})
    expect_nan_to_stay_in_its_row(kCuda, DType::kF16, type);
}

TEST_F(CpuTest, TakesBytesAsLongAsTheirSumsFit) {
  const auto sum_of_ones = [](int inputs) {
    Draft d("long");
    d.sequences({1});
    const Value in = d.input(inputs);
    const std::vector<float>& ones = d.samples[0].inputs[0] = std::vector<float>(inputs, 1);
    const Value out = d.pass.linear({.in = in, .weights = {{Tensor::from(ones, 1, inputs)}}});
    d.pass.quantize(out.id, {.factors = ones, .offsets = std::vector<float>(inputs)});
    d.pass.output(out);
    const auto backend = open_backend(kCpu);
    const auto program = backend->prepare(d.pass, DType::kF32, room_for(d, {0}));
    backend->submit(*program, OwnedBatch(d, {0}).view());
    return backend->wait().outputs[0][0];
  };
  EXPECT_FLOAT_EQ(sum_of_ones(65536), 65536);
  expect_error(Code::kUnsupported, "at most 65536 inputs, not 65537", [&] { sum_of_ones(65537); });
}

TEST_F(CpuTest, RefusesFp8ByName) {
  const Problem problem = case_named("small_bytes_fp8_token_linear_72_to_384_gelu").problem();
  const auto backend = open_backend(kCpu);
  EXPECT_THAT(backend->info().byte_types, testing::ElementsAre(ByteType::kInt8));
  expect_error(Code::kUnsupported, "cpu does not multiply in fp8; use --precision int8",
               [&] { backend->prepare(problem.pass, DType::kF32, {.tokens = 8, .sequences = 1}); });
}

}  // namespace
}  // namespace fuseline::check
