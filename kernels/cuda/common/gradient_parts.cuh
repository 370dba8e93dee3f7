// What the paths' kernels for attention's gradients share. See gpu/dense_attention.h for the formulas. One
// launch makes dQ, and the next dK and dV.
#pragma once

#include "kernels/cuda/common/dense_parts.cuh"

namespace fuseline::gpu {

// A block's kKept rows of one side, and the turns in which kStreamed rows of the other pass them. Keys see
// the queries of every head that shares them.
template <bool kOfQueries, int kKept, int kStreamed>
struct GradientWalk {
  DenseBlock<kKept> own;
  Range others;
  int group, blocks, turns;

  static int grid(const FuselineAttention& op) {
    return op.batch *
           (kOfQueries ? op.heads * ceil_div(op.queries, kKept) : op.key_heads * ceil_div(op.keys, kKept));
  }

  __device__ explicit GradientWalk(const FuselineAttention& op)
      : own(kOfQueries ? op.heads : op.key_heads, kOfQueries ? op.queries : op.keys),
        others(kOfQueries ? in_reach(own.kept, window_of(op).before, window_of(op).after, op.keys)
                          : in_reach(own.kept, window_of(op).after, window_of(op).before, op.queries)),
        group(op.heads / op.key_heads),
        blocks(ceil_div(others.count, kStreamed)),
        turns(blocks * (kOfQueries ? 1 : group)) {}

  __device__ Head head(int turn) const {
    return {own.head.batch, kOfQueries ? own.head.index / group : own.head.index * group + turn / blocks};
  }
  __device__ Head query_head(int turn) const { return kOfQueries ? own.head : head(turn); }
  __device__ Range range(int turn) const {
    return others.from((kOfQueries ? turn : turn % blocks) * kStreamed);
  }
};

// The sum of dOut * Out over a row, in each of the four threads that share it.
template <typename T>
__device__ __forceinline__ float row_sum(const Matrix& a, const Matrix& b, int row, int columns) {
  float sum = 0;
  for (int column = threadIdx.x % 4 * kVector; column < columns; column += 4 * kVector) {
    float x[kVector], y[kVector];
    unpack<T>(*vector_at(a, row, column), x);
    unpack<T>(*vector_at(b, row, column), y);
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum = fmaf(x[i], y[i], sum);
  }
  return lane_sum<4>(sum);
}

template <typename T, int kScores>
__device__ __forceinline__ void narrow(const float (&values)[kScores], uint32_t (&to)[kScores / 8][4]) {
#pragma unroll
  for (int i = 0; i < kScores / 2; ++i) to[i / 4][i % 4] = pack<T>(values[2 * i], values[2 * i + 1]);
}

// The log-sum-exps and the sums of dOut * Out of a thread's two queries. It stores the sums for the next
// launch.
template <typename T>
__device__ __forceinline__ void measure_queries(const FuselineAttention& op,
                                                const FuselineAttentionGradients& of, Head head, Range rows,
                                                float (&logs)[2], float (&sums)[2]) {
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int row = kept_row_of(2 * h), at = head.statistic(op, rows.first + row);
    sums[h] = row_sum<T>(matrix_of(of.out, head, rows.first), matrix_of(op.out, head, rows.first), row,
                         row < rows.count ? op.head_size : 0);
    if (row < rows.count) logs[h] = op.log_sum_exp[at];
    if (row < rows.count && threadIdx.x % 4 == 0) of.scratch[at] = sums[h];
  }
}

// From what `score` gives. Under a huge mask the difference is all rounding, which must not make a weight
// above 1.
__device__ __forceinline__ float weight_of(float score, float log_sum_exp) {
  const float exponent = fmaf(-kLog2E, log_sum_exp, score);
  return fast_exp2(score == -INFINITY ? score : exponent > 0 ? 0 : exponent);
}

// `of_values` counts only for keys.
template <typename T, bool kOfQueries, int kPanels, int kSums>
__device__ __forceinline__ void store_gradients(const FuselineAttention& op,
                                                const FuselineAttentionGradients& of, Head head, Range rows,
                                                float (&gradient)[kPanels][kSums],
                                                const float (&of_values)[kPanels][kSums]) {
#pragma unroll
  for (int i = 0; i < kPanels * kSums; ++i) gradient[i / kSums][i % kSums] *= op.scale;
  const float quarters[] = {0.25F, 0.25F};
  store_kept<T>(gradient, quarters, kOfQueries ? of.q : of.k, head, rows, op.head_size);
  if constexpr (!kOfQueries) store_kept<T>(of_values, quarters, of.v, head, rows, op.head_size);
}

}  // namespace fuseline::gpu
