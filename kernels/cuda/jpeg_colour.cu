#include "kernels/cuda/jpeg_colour.h"
#include "kernels/gpu/shim.cuh"

namespace fuseline::gpu {
namespace {

constexpr int kThreads = 256;

// On a halved axis a pixel takes 3/4 of its own sample and 1/4 of this one.
__device__ int neighbour(int pixel, int pixels) {
  return min(max(pixel / 2 + (pixel % 2 == 0 ? -1 : 1), 0), (pixels - 1) / 2);
}

// Even and odd columns round differently, so that the picture gets no bias.
__device__ int chroma_at(const JpegPlanes& planes, const uint8_t* plane, int x, int y) {
  if (planes.chroma == Chroma::kNone) return 128;
  if (planes.chroma == Chroma::k444) return plane[y * planes.pitch + x];
  const auto across = [&](int row) {
    const uint8_t* samples = plane + row * planes.pitch;
    return 3 * samples[x / 2] + samples[neighbour(x, planes.width)];
  };
  if (planes.chroma == Chroma::k422) return (across(y) + 1 + x % 2) >> 2;
  return (3 * across(y / 2) + across(neighbour(y, planes.height)) + 8 - x % 2) >> 4;
}

// A thread makes one pixel.
__global__ void __launch_bounds__(kThreads)
    planes_to_rgb_kernel(const __grid_constant__ JpegPlanes planes, uint8_t* out) {
  const int index = blockIdx.x * kThreads + threadIdx.x;
  const int x = index % planes.width;
  const int y = index / planes.width;
  if (y >= planes.height) return;

  const int luma = planes.luma[y * planes.pitch + x];
  const int blue = chroma_at(planes, planes.blue, x, y) - 128;
  const int red = chroma_at(planes, planes.red, x, y) - 128;
  // JFIF's factors 1.402, 0.34414, 0.71414 and 1.772, with 16 bits of fraction.
  const auto plus_luma = [luma](int offset) { return min(max(luma + ((offset + (1 << 15)) >> 16), 0), 255); };
  out[3 * index] = plus_luma(91881 * red);
  out[3 * index + 1] = plus_luma(-22554 * blue - 46802 * red);
  out[3 * index + 2] = plus_luma(116130 * blue);
}

}  // namespace

void planes_to_rgb(cudaStream_t stream, const JpegPlanes& planes, uint8_t* out) {
  enqueue({.stream = stream}, {ceil_div(planes.width * planes.height, kThreads), kThreads},
          planes_to_rgb_kernel, planes, out);
}

}  // namespace fuseline::gpu
