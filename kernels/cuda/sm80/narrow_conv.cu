// A 3 by 3 convolution to a picture's three colours. As an implicit GEMM it would read each pixel nine times
// for almost no arithmetic. Here a block reads a patch once, multiplies each pixel by the weights of every
// tap, and then adds up the nine parts of each result.
#include "kernels/cuda/paths.h"
#include "kernels/cuda/sm80/ptx.cuh"

namespace fuseline::gpu::sm80 {
namespace {

constexpr int kSide = 3, kMostOutputs = 3;
constexpr int kParts = kSide * kSide * kMostOutputs;  // Of a pixel: by tap, then by output.
constexpr int kThreads = 256;
constexpr int kPatchWidth = 32, kPatchHeight = 16;
constexpr int kOutWidth = kPatchWidth - (kSide - 1), kOutHeight = kPatchHeight - (kSide - 1);
constexpr int kPartFloats = kPatchWidth * kPatchHeight + 4;  // So a warp's stores reach every bank.
constexpr int kRun = 4 * kVector;                            // The channels that four lanes load.

// A lane's vector serves as its columns in two products. Their order is free, since both operands share it.
template <typename T>
__device__ __forceinline__ void multiply_run(float* sums, const uint4* pixels, const uint4* weights) {
  multiply<T>(sums, {pixels[0].x, pixels[1].x, pixels[0].y, pixels[1].y},
              {weights[0].x, weights[0].y, weights[1].x, weights[1].y});
  multiply<T>(sums, {pixels[0].z, pixels[1].z, pixels[0].w, pixels[1].w},
              {weights[0].z, weights[0].w, weights[1].z, weights[1].w});
}

// A warp takes the line `y` of the input from `left` on. A lane loads for every eighth pixel and part.
template <typename T>
__device__ __forceinline__ void multiply_line(const ConvArgs& args, int left, unsigned y, float* parts) {
  constexpr int kRunsAtOnce = 2;
  const int eighth = threadIdx.x % kLanes / 4, quarter = threadIdx.x % 4;
  float sums[2][2][8] = {};
#pragma unroll 1
  for (int first = 0; first < args.channels; first += kRunsAtOnce * kRun) {
    uint4 pixels[kRunsAtOnce][4] = {};
#pragma unroll
    for (int i = 0; i < 4 * kRunsAtOnce; ++i) {
      // Left of the picture or above it, these wrap to beyond its other end.
      const unsigned x = left + i / kRunsAtOnce * 8 + eighth;
      const int channel = first + i % kRunsAtOnce * kRun + quarter * kVector;
      if (x < static_cast<unsigned>(args.size.width) && y < static_cast<unsigned>(args.size.height) &&
          channel < args.channels)
        pixels[i % kRunsAtOnce][i / kRunsAtOnce] =
            load_fresh(vector_at(args.in, y * args.size.width + x, channel));
    }
#pragma unroll
    for (int run = 0; run < kRunsAtOnce; ++run) {
      const int channel = first + run * kRun + quarter * kVector;
      uint4 weights[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (const int part = 8 * i + eighth; part < kParts && channel < args.channels)
          weights[i] = load_constant(vector_at(args.weights, packed_row(part % kMostOutputs),
                                               part / kMostOutputs * args.channels + channel));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
        multiply_run<T>(sums[i / 2][i % 2], pixels[run] + i / 2 * 2, weights + i % 2 * 2);
    }
  }
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const int pixel = i / 16 * 16 + i / 2 % 2 * 8 + eighth, part = i / 4 % 4 * 8 + 2 * quarter + i % 2;
    if (part < kParts) parts[part * kPartFloats + pixel] = sums[i / 16][i / 8 % 2][i % 8];
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 2)
    narrow_conv_kernel(const __grid_constant__ ConvArgs args, const int out_height, const bool backwards) {
  extern __shared__ float parts[];
  const int across = ceil_div(args.out_width, kOutWidth);
  const int patch = backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const int left = patch % across * kOutWidth, top = patch / across * kOutHeight;
  const int warp = threadIdx.x / kLanes, x = threadIdx.x % kLanes;
  wait_for_previous_kernel();
#pragma unroll 1
  for (int y = warp; y < kPatchHeight; y += kThreads / kLanes)
    multiply_line<T>(args, left - args.across.before, top + y - args.down.before, parts + y * kPatchWidth);
  let_next_kernel_start();
  sync_block();
  if (x >= min(kOutWidth, args.out_width - left)) return;
  for (int y = warp; y < min(kOutHeight, out_height - top); y += kThreads / kLanes) {
    const int row = (top + y) * args.out_width + left + x;
    float values[kVector] = {}, residual[kVector] = {};
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const int tap = part / kMostOutputs;
      values[part % kMostOutputs] +=
          parts[part * kPartFloats + (y + tap / kSide) * kPatchWidth + x + tap % kSide];
    }
    if (args.residual.data != nullptr) unpack<T>(load_fresh(vector_at(args.residual, row, 0)), residual);
#pragma unroll
    for (int i = 0; i < kMostOutputs; ++i) values[i] += load_constant(args.bias + i) + residual[i];
    *vector_at(args.out, row, 0) = pack<T>(values);
  }
}

}  // namespace

bool is_narrow(const ConvArgs& args) {
  const auto suits = [](const ConvAxis& axis) {
    return axis.size == kSide && axis.stride == 1 && axis.dilation == 1;
  };
  return args.products <= kMostOutputs && args.channels % kVector == 0 && suits(args.across) &&
         suits(args.down) && !args.upsamples;
}

void narrow_conv(const Launch& launch, const ConvArgs& args) {
  const Grid grid = {ceil_div(args.out_width, kOutWidth) * ceil_div(args.out_height(), kOutHeight), kThreads,
                     kParts * kPartFloats * sizeof(float)};
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, grid, narrow_conv_kernel<T>, args, args.out_height(), launch.backwards);
  });
}

}  // namespace fuseline::gpu::sm80
