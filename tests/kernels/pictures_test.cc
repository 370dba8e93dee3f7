// The contract of the ops on pictures, beyond the table's cases.
#include "kernels/check/check.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::check {
namespace {

// The table lets a back end refuse these. As in serving, their values share memory here.
TEST_F(CpuTest, RefusesNoOpOfPicturesOrGeneration) {
  std::vector<Answers> cases;
  for (const char* name : {"small_autoencoder", "small_generate_t5", "conv_axes_differ",
                           "small_attention_512_blocks", "small_generate_choice_slice"})
    cases.emplace_back(case_named(name), 1);
  for (const int threads : {1, 3}) {
    const Verdict verdict = run_cases(*open_backend(kCpu, {.threads = threads}), cases, {});
    EXPECT_EQ(verdict.skipped + verdict.failure, "");
  }
}

TEST_F(CpuTest, AWideHeadNeedsNoSquareMemory) {
  constexpr int kPixels = 36864;
  Pass pass;
  const Value x = pass.input({.columns = 512});
  pass.output(pass.attention({.q = x, .k = x, .v = x, .heads = 1}));
  const auto backend = open_backend(kCpu, {.threads = 2});
  const auto program = backend->prepare(pass, DType::kF32, {.tokens = kPixels, .sequences = 1});
  EXPECT_LT(backend->memory_bytes(), int64_t{2} * kPixels * 512 * 4 + (4 << 20));
}

TEST_F(CpuTest, RefusesAPictureThatIsNoneOrVanishes) {
  Draft d("pictures");
  const Value in = d.pass.input({.columns = 1});
  d.pass.output(d.pass.conv({.in = in, .weights = d.weights(1, 3), .across = {.size = 3, .stride = 2}}));
  const auto backend = open_backend(kCpu);
  const auto program = backend->prepare(d.pass, DType::kF32, {.tokens = 6, .sequences = 1});
  const std::vector<float> pixels(6);
  const auto refuses = [&](PictureSize size, const std::string& part) {
    expect_error(Code::kInvalidArgument, part, [&] {
      backend->submit(*program,
                      {std::array{Sequence{.length = 6, .picture = size}}, std::array{std::span(pixels)}});
    });
  };
  refuses({}, "has 6 rows, but a picture of 0x0");
  refuses({-3, -2}, "a picture of -3x-2");
  refuses({2, 3}, "2x3, of which a convolution leaves no pixel");
}

TEST(PicturePassTest, RefusesOpsThatMeanNothing) {
  Draft d("pictures");
  Pass& p = d.pass;
  const Value in = p.input({.columns = 6});
  const auto refuses = [](const std::string& part, const auto& call) {
    expect_error(Code::kInvalidArgument, part, call);
  };
  refuses("must be 2x18, not 2x6", [&] { p.conv({.in = in, .weights = d.weights(2, 6), .down = {3}}); });
  refuses("stride", [&] { p.conv({.in = in, .weights = d.weights(2, 6), .down = {.stride = 0}}); });
  refuses("a row a pixel of the same grid",
          [&] { p.conv({.in = in, .weights = d.weights(6, 6), .upsamples = true, .residual = in}); });
  refuses("do not divide into 4 groups", [&] { p.group_norm({in, 4, d.norm(6)}); });
  refuses("the only activation is SiLU", [&] { p.group_norm({in, 3, d.norm(6), Activation::kGelu}); });
}

}  // namespace
}  // namespace fuseline::check
