// What a GEMM leaves beside raw rows, so that their readers can finish a LayerNorm.
#pragma once

#include <vector_types.h>

namespace fuseline::gpu {

// A row has a (mean, sum of squared deviations) pair for each run of this many columns.
constexpr int kMomentColumns = 64;
constexpr int kMostMomentParts = 16;

// Pairs are read two at a time.
constexpr bool can_keep_moments(int columns) {
  return columns % (2 * kMomentColumns) == 0 && columns <= kMomentColumns * kMostMomentParts;
}

struct RowMoments {
  const float2* parts =
      nullptr;  // [rows, columns / kMomentColumns]. Null if the rows are to be used as they are.
  float epsilon = 0;
};

}  // namespace fuseline::gpu
