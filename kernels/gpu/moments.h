// What a GEMM leaves beside raw rows, so that their readers can finish a norm.
#pragma once

#include "kernels/gpu/vendor.h"

namespace fuseline::gpu {

// A row has a (mean, sum of squared deviations) pair for each run of this many columns.
constexpr int kMomentColumns = 64;
constexpr int kMostMomentParts = 16;

// A part's pairs for this many rows fill a cache line, so that a warp reads and writes whole lines.
constexpr int kMomentRows = 16;

constexpr bool can_keep_moments(int columns) {
  return columns % kMomentColumns == 0 && columns <= kMomentColumns * kMostMomentParts;
}

// Pairs lie as [rows / kMomentRows, parts, kMomentRows].
constexpr unsigned moment_index(unsigned row, unsigned part, unsigned parts) {
  return (row / kMomentRows * parts + part) * kMomentRows + row % kMomentRows;
}

struct RowMoments {
  const float2* parts = nullptr;  // Null if the rows are to be used as they are.
  float epsilon = 0;
  bool subtracts_mean = true;  // False for an RMS norm.
  // A norm's kernel has seen the rows, and `parts` is only a (scale, shift) for each.
  bool merged = false;
};

}  // namespace fuseline::gpu
