// Merges a row's moments.
#pragma once

#include "kernels/gpu/moments.h"
#include "kernels/gpu/shim.cuh"

namespace fuseline::gpu {

// `x * scale + shift` has mean 0 and variance 1 over the row.
struct alignas(8) Standardizer {
  float scale = 1;
  float shift = 0;
};

__device__ __forceinline__ Standardizer standardizer_of(const RowMoments& moments, int row, int columns) {
  if (moments.parts == nullptr) return {};
  constexpr int kAtOnce = 6;  // A GEMM's feeding threads have few registers.
  const int count = columns / (2 * kMomentColumns);
  const float4* from = reinterpret_cast<const float4*>(moments.parts) + row * count;
  // Means are taken from the first one, which lies within a few deviations of the row's: nothing large
  // cancels.
  float origin = 0;
  float offsets = 0;
  float squares = 0;
#pragma unroll 1
  for (int done = 0; done < count; done += kAtOnce) {
    float4 pairs[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) pairs[i] = done + i < count ? load_fresh(from + done + i) : float4{};
    if (done == 0) origin = pairs[0].x;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float first = done + i < count ? pairs[i].x - origin : 0.0F;
      const float second = done + i < count ? pairs[i].z - origin : 0.0F;
      offsets += first + second;
      squares = fmaf(first, first,
                     fmaf(second, second, fmaf(pairs[i].y + pairs[i].w, 1.0F / kMomentColumns, squares)));
    }
  }
  const float share = __fdividef(0.5F, count);
  const float offset = __fmul_rn(offsets, share);
  const float mean = origin + offset;
  const float scale = rsqrtf(fmaf(-offset, offset, fmaf(squares, share, moments.epsilon)));
  return {scale, -mean * scale};
}

}  // namespace fuseline::gpu
