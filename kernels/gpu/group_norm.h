// `GroupNorm` of one picture, in three launches: the moments of slabs of rows, their merging, and the result.
#pragma once

#include "kernels/gpu/launch.h"
#include "kernels/include/linear.h"

namespace fuseline::gpu {

constexpr int kWidestGroupNorm = 4096;
constexpr int kMostSlabs = 1024;

constexpr size_t group_norm_scratch_bytes(int columns, int groups) {
  return (size_t{kMostSlabs} * groups + round_up(columns, kVector)) * sizeof(float2);
}

struct GroupNormArgs {
  Matrix in, out;
  int rows = 0;
  int groups = 0;
  const float* gain = nullptr;
  const float* bias = nullptr;  // Optional.
  float epsilon = 0;
  Activation activation = Activation::kNone;
  float2* scratch = nullptr;
};
void group_norm(const Launch& launch, const GroupNormArgs& args);

}  // namespace fuseline::gpu
