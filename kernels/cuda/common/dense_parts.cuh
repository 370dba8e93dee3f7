// What attention on a caller's tensors shares with its gradients. A warp keeps fragments of 16 rows of one
// side, and blocks of the other side's rows stream past them.
#pragma once

#include "kernels/cuda/common/attention_store.cuh"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/gpu/dense_attention.cuh"

namespace fuseline::gpu {

// A head's rows from `first` on.
__device__ __forceinline__ Matrix matrix_of(const FuselineHeads& heads, Head head, int first) {
  return {.data = static_cast<uint16_t*>(heads.data) + head.offset(heads, first),
          .stride = static_cast<int>(heads.row_stride)};
}

// Of a fragment's 16 rows, the one that holds the thread's score i.
__device__ __forceinline__ int kept_row_of(int i) { return threadIdx.x % kLanes / 4 + i / 2 % 2 * 8; }
__device__ __forceinline__ int streamed_row_of(int i) { return threadIdx.x % 4 * 2 + key_of_score(i); }

// Turns products into exponents of 2, with minus infinity for what a query does not see. `kept` and
// `streamed` start at the fragment's first row and column, and go on to the end of the live ones.
template <typename T, bool kKeepsQueries, int kScores>
__device__ __forceinline__ void score(float (&scores)[kScores], const FuselineAttention& op, Head head,
                                      Range kept, Range streamed) {
#pragma unroll
  for (float& each : scores) each *= op.scale * kLog2E;
  if (op.mask.data != nullptr) {
    const int64_t kept_step = kKeepsQueries ? op.mask.query_stride : op.mask.key_stride;
    const int64_t streamed_step = kKeepsQueries ? op.mask.key_stride : op.mask.query_stride;
    const int64_t first = head.batch * op.mask.batch_stride + head.index * op.mask.head_stride +
                          (kept.first + kept_row_of(0)) * kept_step +
                          (streamed.first + streamed_row_of(0)) * streamed_step;
    const auto add = [&]<typename Element>(Element, auto term_of) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        if (kept_row_of(i) < kept.count && streamed_row_of(i) < streamed.count)
          scores[i] += term_of(static_cast<const Element*>(
              op.mask.data)[first + i / 2 % 2 * 8 * kept_step + key_of_score(i) * streamed_step]);
      }
    };
    // The lowest finite numbers must stay finite, and above the softmax's first peak.
    const auto added = [](auto element) {
      const auto term = static_cast<float>(element);
      return term < -1e29F && term != -INFINITY ? -1e29F : term * kLog2E;
    };
    if (op.mask.type == FUSELINE_BOOL) {
      add(uint8_t{}, [](uint8_t seen) { return seen != 0 ? 0 : -INFINITY; });
    } else if (op.mask.type == FUSELINE_FP32) {
      add(float{}, added);
    } else {
      add(T{}, added);
    }
  }
  const KeyWindow window = window_of(op);
  const int least = kept.first - streamed.first - (kKeepsQueries ? window.before : window.after);
  const int most = kept.first - streamed.first + (kKeepsQueries ? window.after : window.before);
  if (least + 15 <= 0 && min(most, streamed.count - 1) >= 2 * kScores - 1) return;
#pragma unroll
  for (int i = 0; i < kScores; ++i) {
    const int distance = streamed_row_of(i) - kept_row_of(i);
    if (distance < least || distance > most || streamed_row_of(i) >= streamed.count) scores[i] = -INFINITY;
  }
}

// A fragment's rows, each divided by the sum of its four threads' `totals`.
template <typename T, int kPanels, int kSums>
__device__ __forceinline__ void store_kept(const float (&sums)[kPanels][kSums], const float (&totals)[2],
                                           const FuselineHeads& to, Head head, Range kept, int head_size) {
  const Matrix rows = matrix_of(to, head, kept.first);
  store_rows<T>(sums, totals, 0, kept.count, 0, head_size,
                [&](bool wanted, int row, int column, uint4 halves) {
                  store_if(wanted, vector_at(rows, row, column), halves);
                });
}

// A fragment of the result, with its log-sum-exps.
template <typename T, int kPanels, int kSums>
__device__ __forceinline__ void store_attended(const FuselineAttention& op,
                                               const float (&out)[kPanels][kSums],
                                               const RunningSoftmax<T>& softmax, Head head, Range rows) {
  float totals[2];
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float total = lane_sum<4>(softmax.total[h]);
    totals[h] = total == 0 ? 1 : softmax.total[h];
    if (op.log_sum_exp != nullptr && threadIdx.x % 4 == 0 && kept_row_of(2 * h) < rows.count)
      op.log_sum_exp[head.statistic(op, rows.first + kept_row_of(2 * h))] =
          softmax.peak[h] / kLog2E + logf(total);
  }
  store_kept<T>(out, totals, op.out, head, rows, op.head_size);
}

}  // namespace fuseline::gpu
