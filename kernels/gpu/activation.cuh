// Activations and rotations of sums in registers.
#pragma once

#include "kernels/gpu/shim.cuh"
#include "kernels/include/linear.h"

namespace fuseline::gpu {

// `for_each` applies a function to every sum, so the choice is made once for all of them.
template <typename ForEach>
__device__ __forceinline__ void activate(Activation kind, ForEach for_each) {
  if (kind == Activation::kNone) return;
  if (kind == Activation::kRelu) return for_each([](float x) { return x < 0 ? 0.0F : x; });
  if (kind == Activation::kTanh) return for_each([](float x) { return fast_tanh(x); });

  // x/2 (1 + tanh(x p(x^2))). With p of second degree this is within 2.6e-5 of the erf form, at a third of
  // its cost. The sigmoids need only a constant.
  float c0 = kind == Activation::kSilu ? 0.5F : 0.851F, c1 = 0, c2 = 0;
  if (kind == Activation::kGeluTanh) c0 = 0.79788456F, c1 = 0.035677408F;
  if (kind == Activation::kGelu) c0 = 0.79750788F, c1 = 0.037005646F, c2 = -0.00035151679F;
  for_each([=](float x) {
    const float square = fminf(x * x, 50.0F);  // The fit turns back further out, where tanh is already 1.
    const float half = 0.5F * x;
    return fmaf(half, fast_tanh(x * fmaf(square, fmaf(square, c2, c1), c0)), half);
  });
}

// The hardware's sine is exact enough only within half a turn of 0, so whole turns are dropped first.
__device__ __forceinline__ void rotate(float& x, float& y, float place, float turns) {
  constexpr float kRounder = 12582912;  // 1.5 * 2^23: a sum with it has no fraction.
  const float whole = fmaf(place, turns, kRounder) - kRounder;
  float sine, cosine;
  fast_sincos(fmaf(place, turns, -whole), sine, cosine);
  const float turned_x = fmaf(x, cosine, __fmul_rn(-y, sine));
  y = fmaf(y, cosine, __fmul_rn(x, sine));
  x = turned_x;
}

}  // namespace fuseline::gpu
