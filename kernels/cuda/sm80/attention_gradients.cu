// A block keeps 64 rows in shared memory, and the other side's rows pass through two stages.
#include "kernels/cuda/common/gradient_parts.cuh"
#include "kernels/cuda/paths.h"
#include "kernels/cuda/sm80/attention_parts.cuh"

namespace fuseline::gpu::sm80 {
namespace {

constexpr int kKept = 64;

template <int kWidth>
struct GradientShape : AttentionShape<kWidth> {
  static constexpr int kStreamed = kWidth <= 64 ? 64 : 32;  // As registers allow.
  static constexpr int kKeptBytes = 2 * kWidth * kKept, kStreamedBytes = 2 * kWidth * kStreamed;
  static constexpr int kSharedBytes = 2 * kKeptBytes + 4 * kStreamedBytes;
};

template <typename T, typename Shape, bool kOfQueries>
__global__ void __launch_bounds__(kWarpgroup, 2)
    gradient_kernel(const __grid_constant__ FuselineAttention op,
                    const __grid_constant__ FuselineAttentionGradients of) {
  extern __shared__ __align__(1024) uint8_t memory[];
  constexpr int kStreamed = Shape::kStreamed, kScores = kStreamed / 2;
  const uint32_t kept_tiles = shared_address(memory), stages = kept_tiles + 2 * Shape::kKeptBytes;
  const int size = op.head_size;
  const GradientWalk<kOfQueries, kKept, kStreamed> walk(op);
  const int warp_row = uniform(threadIdx.x / kLanes) * 16;
  const Range rows = walk.own.kept.from(warp_row);

  // First the operand of the scores, Q or K, and then that of the slopes, dOut or V.
  const auto copy = [&]<int kRows, bool kQueries>(uint32_t to, Head head, Range range) {
    HeadCopier<Shape, kRows>(matrix_of(kQueries ? op.q : op.k, head, range.first), 0, range.count, 0, size)
        .copy(to, 0);
    HeadCopier<Shape, kRows>(matrix_of(kQueries ? of.out : op.v, head, range.first), 0, range.count, 0, size)
        .copy(to + 2 * Shape::kHeadSize * kRows, 0);
  };
  const auto stage_at = [&](int turn) { return stages + turn % 2 * 2 * Shape::kStreamedBytes; };
  const auto start = [&](int turn) {
    if (turn < walk.turns)
      copy.template operator()<kStreamed, !kOfQueries>(stage_at(turn), walk.head(turn), walk.range(turn));
    commit_copies();
  };
  copy.template operator()<kKept, kOfQueries>(kept_tiles, walk.own.head, walk.own.kept);
  start(0);

  float own_logs[2] = {}, own_sums[2] = {};
  if constexpr (kOfQueries) measure_queries<T>(op, of, walk.own.head, rows, own_logs, own_sums);

  float gradient[1][Shape::kHeadSize / 2] = {}, of_values[1][Shape::kHeadSize / 2] = {};
#pragma unroll 1
  for (int turn = 0; turn < walk.turns; ++turn) {
    wait_for_copies<0>();
    sync_warps();
    start(turn + 1);
    if (rows.count <= 0) continue;
    const uint32_t kept = kept_tiles + warp_row * Shape::kRowBytes, stage = stage_at(turn);
    const Head query_head = walk.query_head(turn);
    const Range streamed = walk.range(turn);
    const auto by_query = [&](const float (&of_kept)[2], const float* all, int i) {
      if constexpr (kOfQueries) return of_kept[i / 2 % 2];
      return __ldg(all +
                   query_head.statistic(op, streamed.first + min(streamed_row_of(i), streamed.count - 1)));
    };
    float weights[kScores] = {}, slopes[kScores] = {};
    Fragment factors[kScores / 8];
    add_row_products<T, Shape, kKept>(weights, kept, stage);
    score<T, kOfQueries>(weights, op, query_head, rows, streamed);
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      weights[i] = weight_of(weights[i], by_query(own_logs, op.log_sum_exp, i));
    if constexpr (!kOfQueries) {
      narrow<T>(weights, factors);
      add_weighted_rows<T, Shape>(of_values[0], factors, stage + Shape::kStreamedBytes);
    }
    add_row_products<T, Shape, kKept>(slopes, kept + Shape::kKeptBytes, stage + Shape::kStreamedBytes);
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      slopes[i] = weights[i] * (slopes[i] - by_query(own_sums, of.scratch, i));
    narrow<T>(slopes, factors);
    add_weighted_rows<T, Shape>(gradient[0], factors, stage);
  }
  wait_for_copies<0>();
  store_gradients<T, kOfQueries>(op, of, walk.own.head, rows, gradient, of_values);
}

template <int kWidth, bool kOfQueries>
void run(const Launch& launch, const FuselineAttention& op, const FuselineAttentionGradients& of) {
  using Shape = GradientShape<kWidth>;
  const Grid grid = {GradientWalk<kOfQueries, kKept, Shape::kStreamed>::grid(op), kWarpgroup,
                     Shape::kSharedBytes};
  if (grid.blocks == 0) return;
  with_type(launch,
            [&]<typename T>(T) { enqueue(launch, grid, gradient_kernel<T, Shape, kOfQueries>, op, of); });
}

}  // namespace

void attention_gradients(const Launch& launch, const FuselineAttention& op,
                         const FuselineAttentionGradients& gradients) {
  (op.head_size <= 64 ? run<64, true> : run<kWidestHeadWithGradients, true>)(launch, op, gradients);
  (op.head_size <= 64 ? run<64, false> : run<kWidestHeadWithGradients, false>)(launch, op, gradients);
}

}  // namespace fuseline::gpu::sm80
