// The GEMM's main loop. Blocks are persistent. A ring of shared-memory stages is fed through TMA, and two
// warpgroups take whole tiles in turn, so that one's epilogue runs under the other's products.
#pragma once

#include "kernels/cuda/sm90/gemm_epilogue.cuh"
#include "kernels/cuda/sm90/gemm_feeders.cuh"
#include "kernels/cuda/sm90/wgmma.cuh"

namespace fuseline::gpu::sm90 {

template <typename Shape>
__device__ __forceinline__ void release_stage(Barrier empty) {
  if (!elect()) return;
#pragma unroll
  for (int block = 0; block < Shape::kCluster; ++block)
    Shape::kCluster == 1 ? empty.arrive() : empty.arrive_at(block);
}

// Sums a tile's upper kSquaresDown squares. `hand_over` is called once the last products are under way.
template <typename T, typename Shape, int kSquaresDown, typename HandOver>
__device__ __forceinline__ void multiply_tile(const GemmSetup& setup, Operand stages, Ring ring,
                                              TileSums<Shape>& sums, HandOver hand_over) {
  Barrier previous = {};
  int k = 0;
  // If there were a way around the loop, ptxas would serialise the products.
#pragma unroll 1
  do {
    const Operand in = stages.plus(ring.stage * setup.stage_bytes);
    const Operand weights = in.plus(setup.in_bytes);
    ring.wait_until_full();
    begin_products();
#pragma unroll
    for (int bytes = 0; bytes < kTileRowBytes; bytes += 32) {
#pragma unroll
      for (int b = 0; b < kSquaresDown; ++b) {
        multiply<T>(sums[b], in.plus(b * kSquareBytes + bytes), weights.plus(bytes));
      }
    }
    commit_products();
    wait_for_products<1>();
    if (k > 0) release_stage<Shape>(previous);
    previous = ring.empty();
    ring.advance();
  } while (++k < setup.depth);
  hand_over();
  wait_for_products<0>();
  pin(sums);
  release_stage<Shape>(previous);
}

template <typename T, typename Shape>
__device__ __forceinline__ void compute_tiles(const GemmArgs& args, const GemmSetup& setup,
                                              const TileWalk<Shape>& walk, GemmShared<Shape>& shared,
                                              int consumer) {
  const Operand stages = Operand::at(shared_address(&shared) + setup.stages_at);
  // Its writes follow loads that the feeders start only after the previous kernel has ended.
#pragma unroll 1
  for (int index = consumer; index < walk.count; index += Shape::kConsumers) {
    // Sums that the first product merely ignored would count as live all through the epilogue, and spill.
    TileSums<Shape> sums = {};
    pin(sums);
    const Ring ring = shared.stage_ring(setup).after(index * setup.depth);
    const auto hand_over = [&] {
      if (Shape::kConsumers == 2 && index + 1 < walk.count) give_turn(2 - consumer);
    };
    if (Shape::kConsumers == 2 && index > 0) await_turn(1 + consumer);
    if (walk.is_halved(index)) {
      multiply_tile<T, Shape, 1>(setup, stages, ring, sums, hand_over);
    } else {
      multiply_tile<T, Shape, Shape::kSquaresDown>(setup, stages, ring, sums, hand_over);
    }
    finish_tile<T>(args, sums, shared, consumer, index / Shape::kConsumers);
  }
}

template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, 3 - Shape::kConsumers)
    gemm_kernel(const __grid_constant__ GemmSetup setup, const __grid_constant__ GemmArgs args) {
  extern __shared__ __align__(1024) uint8_t memory[];
  auto& shared = *reinterpret_cast<GemmShared<Shape>*>(memory);
  const int warp = uniform(threadIdx.x / kLanes);
  const int feeder = warp - 4 * Shape::kConsumers;

  let_next_kernel_start();
  const int live_rows = *args.rows.live;
  if (warp == 0) {
    if (threadIdx.x < Shape::kConsumers * kResidualSlots) shared.full(0, threadIdx.x).init(1);
    if (threadIdx.x < kResidualSlots) shared.empty(threadIdx.x).init(4);
    shared.notes_ring().init(kNoteThreads, 4);
    shared.stage_ring(setup).init(1, 4 * Shape::kCluster);  // The warps whose turn it is, in every block.
  } else if (warp == 1 && elect()) {
    prefetch_map(setup.weights);
    prefetch_map(setup.in);
    if (args.residual.data != nullptr) prefetch_map(setup.residual);
  }
  __syncthreads();
  if constexpr (Shape::kCluster > 1) sync_cluster();
  const TileWalk<Shape> walk(args, uniform(live_rows), setup.backwards);

  if (feeder >= 0) {
    if constexpr (Shape::kConsumers == 2) shrink_registers<40>();
    if (feeder >= 2) {
      feed_notes(args, walk, shared);
    } else if (feeder == 0) {
      feed_stages(setup, walk, shared);
    } else if (Shape::kFinish == Finish::kPlain && args.residual.data != nullptr && elect()) {
      feed_residual(args, setup, walk, shared);
    }
    __syncwarp();
  } else {
    if constexpr (Shape::kConsumers == 2) grow_registers<232>();
    compute_tiles<T>(args, setup, walk, shared, warp / 4);
  }
  // A block's barriers must outlive the other block's last arrival at them.
  if constexpr (Shape::kCluster > 1) sync_cluster();
}

}  // namespace fuseline::gpu::sm90
