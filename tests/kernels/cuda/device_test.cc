// Which kernels and types each kind of GPU gets, and what happens when its memory is short.
#include "kernels/cuda/device.h"
#include "kernels/cuda/paths.h"
#include "kernels/gpu/host/runtime.h"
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

// It takes nearly all of the GPU's memory for a moment, so nothing else may run there.
class GpuMemoryTest : public CudaTest {};

TEST_F(GpuMemoryTest, APassThatDoesNotFitIsRefusedWithItsSizes) {
  const auto backend = open_tested(kCuda);
  check::Draft d("large");
  d.sequences({1});
  const Value in = d.input(4096);
  const LinearWeights weights = d.weights(4096, 4096);
  for (int i = 0; i < 8; ++i) d.pass.linear({.in = in, .weights = {weights}});
  const auto prepare = [&](int tokens) {
    backend->prepare(d.pass, DType::kF16, {.tokens = tokens, .sequences = 1});
  };

  DeviceMemory others = allocate_on_device(device_room().free - (size_t{100} << 20));
  expect_error(Code::kResourceExhausted, "on cuda:0 (257 for weights and 1 for a batch), but only ",
               [&] { prepare(16); });
  others.reset();
  others = allocate_on_device(device_room().free - (size_t{400} << 20));
  expect_error(Code::kResourceExhausted, "(257 for weights and 513 for a batch)", [&] { prepare(32768); });
  EXPECT_EQ(backend->memory_bytes(), 0);
  prepare(16);
}

}  // namespace
}  // namespace fuseline::gpu
