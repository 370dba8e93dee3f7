// Which kernels and types each kind of GPU gets. No GPU is needed.
#include "kernels/cuda/device.h"
#include "kernels/cuda/paths.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::gpu {
namespace {

using testing::ElementsAre;

Gpu described(int capability, int code, CudaKernels kernels = CudaKernels::kAuto) {
  return describe_gpu(1, {.name = "Card", .capability = capability, .code = code, .multiprocessors = 58},
                      kernels);
}

TEST(DescribeGpuTest, EveryGpuButHopperTakesTheSm80KernelsAndIsUntried) {
  for (const int capability : {80, 86, 89, 100, 120}) {
    const Gpu gpu = described(capability, capability);
    EXPECT_EQ(gpu.launch.path, Path::kSm80);
    EXPECT_TRUE(gpu.info.untried);
    EXPECT_EQ(gpu.info.architecture, text("sm_{} kernels=sm80 multiprocessors=58", capability));
  }
}

TEST(DescribeGpuTest, HopperTakesItsOwnKernelsUnlessForcedOrWithoutTheirCode) {
  EXPECT_EQ(described(90, 90).launch.path == Path::kSm90, built_for_hopper());
  EXPECT_EQ(described(90, 90).info.untried, !built_for_hopper());
  EXPECT_EQ(described(90, 90, CudaKernels::kSm80).launch.path, Path::kSm80);
  EXPECT_EQ(described(90, 80).launch.path, Path::kSm80);
}

TEST(DescribeGpuTest, Fp8NeedsCodeForSm89OrLater) {
  EXPECT_THAT(described(86, 86).info.byte_types, ElementsAre(ByteType::kInt8));
  EXPECT_THAT(described(89, 80).info.byte_types, ElementsAre(ByteType::kInt8));
  EXPECT_THAT(described(89, 89).info.byte_types, ElementsAre(ByteType::kInt8, ByteType::kFp8));
}

TEST(DescribeGpuTest, RefusesAGpuWithNoKernels) {
  expect_error(Code::kUnsupported, "cuda:1 (Card) has compute capability 7.5, but the kernels need 8.0",
               [] { described(75, 0); });
  expect_error(Code::kUnsupported, "capability 8.6, but this build has kernels only for ",
               [] { described(86, 0); });
}

}  // namespace
}  // namespace fuseline::gpu
