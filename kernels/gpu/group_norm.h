// `GroupNorm`, in three launches: the moments of slabs of rows, their merging, and the result.
#pragma once

#include "kernels/gpu/launch.h"
#include "kernels/include/linear.h"

namespace fuseline::gpu {

constexpr int kWidestGroupNorm = 4096;
constexpr int kMostSlabs = 1024;  // Of a launch, which takes several pictures if they are small.
constexpr int kMostPicturesALaunch = 16;

constexpr size_t group_norm_scratch_bytes(int columns, int groups) {
  return (size_t{kMostSlabs} * groups + size_t{kMostPicturesALaunch} * round_up(columns, kVector)) *
         sizeof(float2);
}

struct GroupNormArgs {
  Matrix in, out;
  int rows = 0;  // Of each picture.
  int groups = 0;
  const float* gain = nullptr;
  const float* bias = nullptr;  // Optional.
  float epsilon = 0;
  Activation activation = Activation::kNone;
  float2* scratch = nullptr;
  int pictures = 1;
};
void group_norm(const Launch& launch, const GroupNormArgs& args);

}  // namespace fuseline::gpu
