// A block keeps 128 rows in shared memory, half for each of two warpgroups. One more warp feeds the other
// side's rows through a ring. A turn's arithmetic runs under its own later products, and the other group's.
#include <array>

#include "kernels/cuda/common/gradient_parts.cuh"
#include "kernels/cuda/paths.h"
#include "kernels/cuda/sm90/dense_tensors.h"
#include "kernels/cuda/sm90/head_tiles.cuh"

namespace fuseline::gpu::sm90 {
namespace {

constexpr int kKept = 128, kStreamed = 64, kStages = 4;
constexpr int kWorkingWarps = 8;
constexpr int kThreads = kWorkingWarps * kLanes + kWarpgroup;

template <bool kOfQueries>
using Walk = GradientWalk<kOfQueries, kKept, kStreamed>;

// First the operand of the scores, Q or K, and then that of the slopes, dOut or V.
struct Maps {
  CUtensorMap kept[2], streamed[2];
};

template <int kWidth>
struct alignas(1024) Shared {
  static constexpr int kPanels = kWidth / kTileColumns;

  uint16_t kept[2][kKept * kWidth];
  uint16_t streamed[kStages][2][kStreamed * kWidth];
  float logs[kStages][kStreamed], sums[kStages][kStreamed];  // Of streamed queries.
  uint64_t ring_barriers[2 * kStages], kept_barrier;

  __device__ Ring ring() { return {shared_address(ring_barriers), kStages}; }
  __device__ Barrier has_kept() { return {shared_address(&kept_barrier)}; }
};

template <bool kOfQueries, int kWidth>
__device__ __forceinline__ void feed(const Maps& maps, const FuselineAttention& op, const float* sums,
                                     Shared<kWidth>& shared) {
  constexpr int kPanels = Shared<kWidth>::kPanels, kOwn = kStreamed / kLanes;
  const Walk<kOfQueries> walk(op);
  if (elect()) {
    shared.has_kept().arrive_expecting(sizeof shared.kept);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      load_dense_head<kPanels, kKept>(shared_address(shared.kept[i]), maps.kept[i], walk.own.head,
                                      walk.own.kept.first, shared.has_kept());
  }
  Ring ring = shared.ring();
#pragma unroll 1
  for (int turn = 0; turn < walk.turns; ++turn, ring.advance()) {
    const Head head = walk.head(turn);
    const Range rows = walk.range(turn);
    const int lane = threadIdx.x % kLanes;
    float2 statistics[kOwn] = {};
#pragma unroll
    for (int i = 0; !kOfQueries && i < kOwn; ++i) {
      const int at = head.statistic(op, rows.first + min(i * kLanes + lane, rows.count - 1));
      statistics[i] = {op.log_sum_exp[at], sums[at]};
    }
    ring.wait_until_empty();
#pragma unroll
    for (int i = 0; !kOfQueries && i < kOwn; ++i) {
      shared.logs[ring.stage][i * kLanes + lane] = statistics[i].x;
      shared.sums[ring.stage][i * kLanes + lane] = statistics[i].y;
    }
    if constexpr (!kOfQueries) ring.full().arrive();
    if (elect()) {
      ring.full().arrive_expecting(sizeof shared.streamed[0]);
#pragma unroll
      for (int i = 0; i < 2; ++i)
        load_dense_head<kPanels, kStreamed>(shared_address(shared.streamed[ring.stage][i]), maps.streamed[i],
                                            head, rows.first, ring.full());
    }
  }
}

template <typename T, bool kOfQueries, int kWidth>
__device__ __forceinline__ void work(const FuselineAttention& op, const FuselineAttentionGradients& of,
                                     Shared<kWidth>& shared, int warp) {
  constexpr int kPanels = Shared<kWidth>::kPanels, kScores = kStreamed / 2;
  const Walk<kOfQueries> walk(op);
  const Range rows = walk.own.kept.from(16 * warp);
  float own_logs[2] = {}, own_sums[2] = {};
  if constexpr (kOfQueries) measure_queries<T>(op, of, walk.own.head, rows, own_logs, own_sums);

  const Operand kept = Operand::at(shared_address(shared.kept)).plus(warp / 4 * 64 * kTileRowBytes);
  float gradient[kPanels][kTileColumns / 2] = {}, of_values[kPanels][kTileColumns / 2] = {};
  Ring ring = shared.ring();
  shared.has_kept().wait(0);
#pragma unroll 1
  for (int turn = 0; turn < walk.turns; ++turn, ring.advance()) {
    const Operand first = Operand::at(shared_address(shared.streamed[ring.stage]));
    const Operand second = first.plus(sizeof shared.streamed[0][0]);
    const auto by_query = [&](const float (&of_kept)[2], const float* of_streamed, int i) {
      if constexpr (kOfQueries) return of_kept[i / 2 % 2];
      const float2 pair = reinterpret_cast<const float2*>(of_streamed)[streamed_row_of(i) / 2];
      return i % 2 == 0 ? pair.x : pair.y;
    };
    float weights[kScores], slopes[kScores];
    uint32_t narrow_weights[kScores / 8][4], narrow_slopes[kScores / 8][4];
    ring.wait_until_full();
    start_row_products<T, kWidth, kKept>(weights, kept, first);
    start_row_products<T, kWidth, kKept>(slopes, kept.plus(sizeof shared.kept[0]), second);
    wait_for_products<1>();
    pin(weights);
    score<T, kOfQueries>(weights, op, walk.query_head(turn), rows, walk.range(turn));
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      weights[i] = weight_of(weights[i], by_query(own_logs, shared.logs[ring.stage], i));
    pin(weights);
    if constexpr (!kOfQueries) {
      narrow<T>(weights, narrow_weights);
      start_weighted_rows<T>(of_values, narrow_weights, second);
    }
    wait_for_products<kOfQueries ? 0 : 1>();
    pin(slopes);
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      weights[i] *= slopes[i] - by_query(own_sums, shared.sums[ring.stage], i);
    narrow<T>(weights, narrow_slopes);
    start_weighted_rows<T>(gradient, narrow_slopes, first);
    wait_for_products<0>();
    pin(gradient);
    if constexpr (!kOfQueries) pin(of_values);
    ring.empty().arrive_as_warp();
  }
  store_gradients<T, kOfQueries>(op, of, walk.own.head, rows, gradient, of_values);
}

template <typename T, int kWidth, bool kOfQueries>
__global__ void __launch_bounds__(kThreads, 1)
    gradient_kernel(const __grid_constant__ Maps maps, const __grid_constant__ FuselineAttention op,
                    const __grid_constant__ FuselineAttentionGradients of) {
  extern __shared__ __align__(1024) uint8_t memory[];
  auto& shared = *reinterpret_cast<Shared<kWidth>*>(memory);
  const int warp = uniform(threadIdx.x / kLanes);
  if (warp == 0) {
    if (threadIdx.x == 0) shared.has_kept().init(1);
    shared.ring().init(kOfQueries ? 1 : 1 + kLanes, kWorkingWarps);
  }
  __syncthreads();
  if (warp < kWorkingWarps) {
    grow_registers<240>();
    work<T, kOfQueries>(op, of, shared, warp);
  } else {
    shrink_registers<24>();
    if (warp == kWorkingWarps) feed<kOfQueries>(maps, op, of.scratch, shared);
  }
}

template <int kWidth, bool kOfQueries>
void run(const Launch& launch, const FuselineAttention& op, const FuselineAttentionGradients& of) {
  const std::array queries = {like_queries(op, op.q), like_queries(op, of.out)};
  const std::array keys = {like_keys(op, op.k), like_keys(op, op.v)};
  Maps maps;
  for (int i = 0; i < 2; ++i) {
    maps.kept[i] = (kOfQueries ? queries : keys)[i].map(kKept);
    maps.streamed[i] = (kOfQueries ? keys : queries)[i].map(kStreamed);
  }
  const Grid grid = {Walk<kOfQueries>::grid(op), kThreads, sizeof(Shared<kWidth>)};
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, grid, gradient_kernel<T, kWidth, kOfQueries>, maps, op, of);
  });
}

}  // namespace

bool takes_gradients(const FuselineAttention& op, const FuselineAttentionGradients& gradients) {
  return takes_dense(op) && like_queries(op, gradients.out).has_map();
}

void attention_gradients(const Launch& launch, const FuselineAttention& op,
                         const FuselineAttentionGradients& gradients) {
  (op.head_size <= 64 ? run<64, true> : run<kWidestHeadWithGradients, true>)(launch, op, gradients);
  (op.head_size <= 64 ? run<64, false> : run<kWidestHeadWithGradients, false>)(launch, op, gradients);
}

}  // namespace fuseline::gpu::sm90
