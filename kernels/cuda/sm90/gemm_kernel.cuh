// The GEMM's main loop. Blocks are persistent. One thread feeds a ring of shared-memory stages through TMA, and
// two warpgroups take whole tiles in turn, so that one's epilogue runs under the other's products.
#pragma once

#include "kernels/cuda/sm90/gemm_tile.cuh"
#include "kernels/cuda/sm90/tensor_map.h"
#include "kernels/cuda/sm90/wgmma.cuh"

namespace fuseline::gpu::sm90 {

template <int kTileRows, int kTileOutputs, int kStageCount, int kConsumerCount, int kClusterSize>
struct GemmShape {
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileOutputs;
  static constexpr int kStages = kStageCount;
  static constexpr int kConsumers = kConsumerCount;
  // A cluster's blocks take tiles above each other. Each loads a share of the weights for all of them.
  static constexpr int kCluster = kClusterSize;

  static constexpr int kInBytes = kRows * kTileRowBytes;
  static constexpr int kStageBytes = kInBytes + kColumns * kTileRowBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes + Ring<kStages>::kBarrierBytes;
  // Two consumers need the producer's registers, which only a whole warpgroup can give up.
  static constexpr int kThreads = kConsumers == 2 ? 3 * kWarpgroup : kWarpgroup + kLanes;
  static constexpr int kBlocksAtOnce = kConsumers == 2 ? 1 : 2;
};

// This block's tiles. Neighbouring blocks go along a row of tiles, so the input is read from memory once.
template <typename Shape>
struct TileWalk {
  int live_rows, across, down, count;
  bool backwards;

  __device__ TileWalk(const GemmArgs& args, bool from_last_row)
      : live_rows(*args.rows.live),
        across(ceil_div(args.out.columns, Shape::kColumns)),
        down(ceil_div(live_rows, Shape::kRows * Shape::kCluster)),
        count(ceil_div(across * down - cluster(), clusters())),
        backwards(from_last_row) {}

  __device__ static int cluster() { return blockIdx.x / Shape::kCluster; }
  __device__ static int clusters() { return gridDim.x / Shape::kCluster; }
  __device__ static int rank() { return blockIdx.x % Shape::kCluster; }

  __device__ int column(int tile) const { return (cluster() + tile * clusters()) % across * Shape::kColumns; }
  __device__ int row(int tile) const {
    const int step = (cluster() + tile * clusters()) / across;
    return ((backwards ? down - 1 - step : step) * Shape::kCluster + rank()) * Shape::kRows;
  }
};

template <typename Shape>
__device__ __forceinline__ void feed_stages(const CUtensorMap& in, const CUtensorMap& weights,
                                            const TileWalk<Shape>& walk, int depth, uint32_t stages,
                                            Ring<Shape::kStages> ring) {
  constexpr int kShare = Shape::kColumns / Shape::kCluster;
  const auto load_weights = [&](const Ring<Shape::kStages>& at, int k, int column) {
    at.full().arrive_expecting(Shape::kStageBytes);
    const uint32_t to = stages + at.stage * Shape::kStageBytes + Shape::kInBytes;
    multicast_tile<Shape::kCluster>(to + walk.rank() * kShare * kTileRowBytes, weights, k * kTileColumns,
                                    column + walk.rank() * kShare, at.full());
  };

  // Weights do not depend on the kernel before: fill the ring with them, and bring the rest of the first row of
  // tiles into the L2 cache, while it still runs.
  const int early = walk.count > 0 ? min(depth, Shape::kStages) : 0;
  for (int k = 0; k < early; ++k) load_weights(ring.after(k), k, walk.column(0));
  if (Shape::kConsumers == 1 && walk.cluster() < walk.across) {
    for (int k = early; k < depth; ++k) prefetch_tile(weights, k * kTileColumns, walk.column(0));
  }
  wait_for_previous_kernel();

  for (int tile = 0; tile < walk.count; ++tile) {
    const int row = walk.row(tile);
    const int column = walk.column(tile);
    for (int k = 0; k < depth; ++k, ring.advance()) {
      if (tile > 0 || k >= early) {
        ring.wait_until_empty();
        load_weights(ring, k, column);
      }
      load_tile(stages + ring.stage * Shape::kStageBytes, in, k * kTileColumns, row, ring.full());
    }
  }
}

template <typename T, typename Shape>
__device__ __forceinline__ void compute_tiles(const GemmArgs& args, const TileWalk<Shape>& walk, int depth,
                                              uint32_t stages, Ring<Shape::kStages> origin, int consumer) {
  constexpr int kBlocks = Shape::kRows / 64;
  const int lane = threadIdx.x % kLanes;
  const auto release = [&](Barrier empty) {
    if (lane < Shape::kCluster) Shape::kCluster == 1 ? empty.arrive() : empty.arrive_at(lane);
  };

  for (int index = consumer; index < walk.count; index += Shape::kConsumers) {
    GemmTile<T, kBlocks, Shape::kColumns> tile(args, walk.live_rows, walk.row(index), walk.column(index));
    tile.prefetch_constants();
    if (index == consumer) wait_for_previous_kernel();
    tile.start();
#pragma unroll
    for (auto& block : tile.sums) pin(block);

    if (Shape::kConsumers == 2 && index > 0) await_turn(1 + consumer);
    auto ring = origin.after(index * depth);
    Barrier previous = {};
    int k = 0;
    // If there were a way around the loop, ptxas would serialise the products.
#pragma unroll 1
    do {
      const Operand in = Operand::at(stages + ring.stage * Shape::kStageBytes);
      ring.wait_until_full();
      begin_products();
#pragma unroll
      for (int bytes = 0; bytes < kTileRowBytes; bytes += 32) {
#pragma unroll
        for (int b = 0; b < kBlocks; ++b) {
          multiply<T>(tile.sums[b], in.plus(b * 64 * kTileRowBytes + bytes), in.plus(Shape::kInBytes + bytes));
        }
      }
      commit_products();
      wait_for_products<1>();
      if (k > 0) release(previous);
      previous = ring.empty();
      ring.advance();
    } while (++k < depth);
    if (Shape::kConsumers == 2 && index + 1 < walk.count) give_turn(2 - consumer);
    wait_for_products<0>();
#pragma unroll
    for (auto& block : tile.sums) pin(block);
    release(previous);
    tile.finish();
  }
}

template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocksAtOnce)
    gemm_kernel(const __grid_constant__ CUtensorMap in, const __grid_constant__ CUtensorMap weights,
                const __grid_constant__ GemmArgs args, const bool backwards) {
  extern __shared__ __align__(1024) uint8_t shared[];
  const uint32_t stages = shared_address(shared);
  const Ring<Shape::kStages> ring = {stages + Shape::kStages * Shape::kStageBytes};
  const int warp = uniform(threadIdx.x / kLanes);

  let_next_kernel_start();
  const TileWalk<Shape> walk(args, backwards);
  const int depth = ceil_div(args.in.columns, kTileColumns);
  if (threadIdx.x == 0) {
    prefetch_map(weights);
    prefetch_map(in);
    ring.init(4 * Shape::kCluster);  // Each warp of the warpgroup whose turn it is, in every block.
  }
  __syncthreads();
  if constexpr (Shape::kCluster > 1) sync_cluster();

  if (warp >= 4 * Shape::kConsumers) {
    if constexpr (Shape::kConsumers == 2) shrink_registers<24>();
    if (warp == 4 * Shape::kConsumers && elect()) feed_stages(in, weights, walk, depth, stages, ring);
    __syncwarp();
  } else {
    if constexpr (Shape::kConsumers == 2) grow_registers<240>();
    compute_tiles<T>(args, walk, depth, stages, ring, warp / 4);
  }
  // A block's barriers must outlive the other block's last arrival at them.
  if constexpr (Shape::kCluster > 1) sync_cluster();
}

}  // namespace fuseline::gpu::sm90
