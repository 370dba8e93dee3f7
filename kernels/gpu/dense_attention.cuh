// How a block finds its rows among a caller's tensors.
#pragma once

#include "kernels/gpu/attention.h"
#include "kernels/gpu/dense_attention.h"
#include "kernels/gpu/shim.cuh"

namespace fuseline::gpu {

struct Range {
  int first, count;

  __device__ Range from(int row) const { return {first + row, count - row}; }
};

// One head of one member of the batch.
struct Head {
  int batch, index;

  __device__ int64_t offset(const FuselineHeads& heads, int row) const {
    return batch * heads.batch_stride + index * heads.head_stride + row * heads.row_stride;
  }
  // The place of a query's log-sum-exp.
  __device__ int statistic(const FuselineAttention& op, int query) const {
    return (batch * op.heads + index) * op.queries + query;
  }
};

// For a grid with a block for every kRows of `rows`, in each of `heads` of each member.
template <int kRows>
struct DenseBlock {
  Head head;
  Range kept;

  __device__ DenseBlock(int heads, int rows) {
    const int tiles = ceil_div(rows, kRows), first = blockIdx.x % tiles * kRows;
    head = {static_cast<int>(blockIdx.x / tiles / heads), static_cast<int>(blockIdx.x / tiles % heads)};
    kept = {first, min(rows - first, kRows)};
  }
};

constexpr KeyWindow window_of(const FuselineAttention& op) {
  const int reach = op.window > 0 && op.window <= KeyWindow::kAll ? op.window - 1 : KeyWindow::kAll;
  return {reach, op.causal != 0 ? 0 : reach};
}

// Those of `rows` that lie no more than `before` before `kept`, and `after` after it.
__device__ __forceinline__ Range in_reach(Range kept, int before, int after, int rows) {
  const int first = max(0, kept.first - before);
  return {first, max(0, min(rows, kept.first + kept.count + after) - first)};
}

}  // namespace fuseline::gpu
