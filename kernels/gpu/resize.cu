// A block makes one strip of patches, and a thread one pixel at a time. It redoes the horizontal filter for
// each row that it needs, which costs less than a second pass through memory at the sizes that are staged.
#include "kernels/gpu/resize.h"
#include "kernels/gpu/shim.cuh"
#include "kernels/resample.h"

namespace fuseline::gpu {
namespace {

constexpr int kThreads = 512;
constexpr int kHalf = 1 << (ResampleTable::kFractionBits - 1);

__device__ int to_byte(int sum) { return min(max(sum >> ResampleTable::kFractionBits, 0), 255); }

__device__ const int32_t* record(const uint8_t* data, const AxisEntry& axis, int index) {
  return reinterpret_cast<const int32_t*>(data + axis.offset) + index * (2 + axis.taps);
}

__device__ int3 resample(const ResizeArgs& args, const ImageEntry& image, int x, int y) {
  const auto pixel = [&](int column, int row) {
    return args.data + image.pixels + (int64_t{row} * image.width + column) * 3;
  };
  if (image.horizontal.taps == 0)
    return {load_constant(pixel(x, y)), load_constant(pixel(x, y) + 1), load_constant(pixel(x, y) + 2)};

  const int32_t* across = record(args.data, image.horizontal, x);
  const int32_t* down = record(args.data, image.vertical, y);
  int3 sum = {kHalf, kHalf, kHalf};
  for (int j = 0; j < down[1]; ++j) {
    const uint8_t* in = pixel(across[0], down[0] + j);
    int3 line = {kHalf, kHalf, kHalf};
    for (int i = 0; i < across[1]; ++i, in += 3) {
      const int weight = across[2 + i];
      line = {line.x + in[0] * weight, line.y + in[1] * weight, line.z + in[2] * weight};
    }
    const int weight = down[2 + j];
    sum = {sum.x + to_byte(line.x) * weight, sum.y + to_byte(line.y) * weight,
           sum.z + to_byte(line.z) * weight};
  }
  return {to_byte(sum.x), to_byte(sum.y), to_byte(sum.z)};
}

// A pixel as the model sees it.
__device__ float3 values_at(const ResizeArgs& args, const ImageEntry& image, int x, int y) {
  if (image.plane != 0) {
    const float* red = reinterpret_cast<const float*>(args.data + image.pixels) + y * image.width + x;
    return {red[0], red[image.plane], red[2 * image.plane]};
  }
  const int3 rgb = resample(args, image, x, y);
  return {fmaf(rgb.x, args.scale[0], args.shift[0]), fmaf(rgb.y, args.scale[1], args.shift[1]),
          fmaf(rgb.z, args.scale[2], args.shift[2])};
}

template <typename T>
__global__ void __launch_bounds__(kThreads) resize_kernel(const __grid_constant__ ResizeArgs args) {
  let_next_kernel_start();
  const int index = blockIdx.x / args.patches_down;
  const int strip = blockIdx.x % args.patches_down;
  const bool live = index < *args.images.live;
  wait_for_previous_kernel();
  if (!live) return;

  const ImageEntry image = args.entries[index];
  const int64_t stride = args.out.stride;
  T* rows = static_cast<T*>(args.out.data) +
            index * (args.leading_rows + args.patches_across * args.patches_down) * stride;
  if (strip == 0) {
    for (int i = threadIdx.x; i < args.leading_rows * stride; i += kThreads) rows[i] = T(0.0F);
  }
  rows += (args.leading_rows + strip * args.patches_across) * stride;

  const int area = args.patch * args.patch;
  for (int i = threadIdx.x; i < args.patches_across * area; i += kThreads) {
    const int patch = i / area;
    const int place = i % area;
    const float3 rgb = values_at(args, image, patch * args.patch + place % args.patch,
                                 strip * args.patch + place / args.patch);
    T* out = rows + patch * stride + place;
    out[0] = T(rgb.x);
    out[area] = T(rgb.y);
    out[2 * area] = T(rgb.z);
  }
}

// A thread makes one byte.
__global__ void __launch_bounds__(kThreads) resample_axis_kernel(const __grid_constant__ ResampleArgs args) {
  const int index = blockIdx.x * kThreads + threadIdx.x;
  const int y = index / (3 * args.width);
  const int byte = index % (3 * args.width);
  if (y >= args.height) return;

  const int32_t* taps = record(args.data, args.axis, args.vertical ? y : byte / 3);
  const int64_t step = args.vertical ? args.in_pitch : 3;
  const uint8_t* in = args.in + taps[0] * step + (args.vertical ? byte : y * args.in_pitch + byte % 3);
  int sum = kHalf;
  for (int i = 0; i < taps[1]; ++i) sum += in[i * step] * taps[2 + i];
  args.out[index] = to_byte(sum);
}

}  // namespace

void resize(const Launch& launch, const ResizeArgs& args) {
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, {args.images.most * args.patches_down, kThreads}, resize_kernel<T>, args);
  });
}

void resample_axis(StreamHandle stream, const ResampleArgs& args) {
  enqueue({.stream = stream}, {ceil_div(3 * args.width * args.height, kThreads), kThreads},
          resample_axis_kernel, args);
}

}  // namespace fuseline::gpu
