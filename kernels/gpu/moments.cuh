// Merges a row's moments.
#pragma once

#include "kernels/gpu/moments.h"
#include "kernels/gpu/shim.cuh"

namespace fuseline::gpu {

// `x * scale + shift` is the row's norm, before its gain and bias.
struct alignas(8) Standardizer {
  float scale = 1;
  float shift = 0;
};

__device__ __forceinline__ Standardizer standardizer_of(const RowMoments& moments, int row, int columns) {
  if (moments.parts == nullptr) return {};
  if (moments.merged) {
    const float2 both = load_fresh(moments.parts + row);
    return {both.x, both.y};
  }
  constexpr int kAtOnce = 12;  // A GEMM's feeding threads have few registers.
  const int count = columns / kMomentColumns;
  const float2* from = moments.parts + moment_index(row, 0, count);
  // Means are taken from the first, which lies within a few deviations of the row's: nothing large cancels.
  float origin = 0;
  float offsets = 0;
  float squares = 0;
#pragma unroll 1
  for (int left = count; left > 0; left -= kAtOnce, from += kAtOnce * kMomentRows) {
    float2 parts[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) parts[i] = i < left ? load_fresh(from + i * kMomentRows) : float2{};
    if (left == count) origin = parts[0].x;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float offset = i < left ? parts[i].x - origin : 0.0F;
      offsets += offset;
      squares = fmaf(offset, offset, fmaf(parts[i].y, 1.0F / kMomentColumns, squares));
    }
  }
  const float share = __fdividef(1, count);
  const float offset = __fmul_rn(offsets, share);
  const float mean = origin + offset;
  const float variance = fmaf(-offset, offset, fmaf(squares, share, moments.epsilon));
  if (!moments.subtracts_mean) return {rsqrtf(fmaf(mean, mean, variance)), 0};
  const float scale = rsqrtf(variance);
  return {scale, -mean * scale};
}

}  // namespace fuseline::gpu
