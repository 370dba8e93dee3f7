// The GEMM's kernel. Blocks are persistent. A ring of shared-memory stages is fed through TMA, and two
// consumers take whole tiles in turn, so that one's epilogue runs under the other's products.
#pragma once

#include "kernels/cuda/common/gemm_byte_epilogue.cuh"
#include "kernels/cuda/sm90/gemm_feeders.cuh"
#include "kernels/cuda/sm90/gemm_products.cuh"

namespace fuseline::gpu::sm90 {

template <typename T, typename Shape>
__device__ __forceinline__ void compute_tiles(const typename Shape::Args& args, const GemmSetup& setup,
                                              const TileWalk<Shape>& walk, GemmShared<Shape>& shared,
                                              int warpgroup) {
  constexpr int kThreads = Shape::kWarpgroups * kWarpgroup;
  const int consumer = warpgroup / Shape::kTeam, member = warpgroup % Shape::kTeam;
  // Its writes follow loads that the feeders start only after the previous kernel has ended.
#pragma unroll 1
  for (int index = consumer; index < walk.count; index += Shape::kConsumers) {
    const auto take_turn = [&] {
      if (Shape::kConsumers == 2 && index > 0) await_turn<kThreads>(1 + consumer);
    };
    const auto hand_over = [&] {
      if (Shape::kConsumers == 2 && index + 1 < walk.count) give_turn<kThreads>(2 - consumer);
    };
    TileSums<Shape> sums;
    sum_tile<T>(args, setup, shared, shared.stage_ring(setup).after(index * setup.depth), member * kSquare,
                walk.is_halved(index), sums, take_turn, hand_over);

    const Ring notes = shared.notes_ring().after(index);
    notes.wait_until_full();
    if constexpr (Shape::kOperands == Operands::kBytes)
      apply_input_scales(sums, shared.notes[notes.stage], member * kSquare);
    if constexpr (Shape::kMakesBytes) {
      static_assert(Shape::kSquaresDown == 1);
      ScaleBlock<Shape> block(shared.notes[notes.stage], member * kSquare);
      block.take(sums[0], args.activation);
      block.store(args.out_bytes);
    } else {
      // How many of the residual's squares this consumer has had before that one.
      const auto count = [&](unsigned square) {
        return (index / Shape::kConsumers * Shape::kSquares + square) * Shape::kTeam + member;
      };
      const auto borrow = [&](int square) {
        const int slot = count(square) % Shape::kResidualSlots;
        shared.full(consumer, slot).wait(count(square) / Shape::kResidualSlots % 2);
        return [swizzled = shared.residual(slot)](int h, int g) -> const uint4& {
          const int vector = (own_column() + g * kOutputGroup) / kVector ^ own_row() % 8;
          return reinterpret_cast<const uint4*>(swizzled + (own_row() + 8 * h) * kTileRowBytes)[vector];
        };
      };
      const auto give_back = [&](int square) {
        shared.empty(count(square) % Shape::kResidualSlots).arrive_as_warp();
      };
      finish_as_halves<T>(args, sums, shared.notes[notes.stage], member * kSquare, borrow, give_back);
    }
    notes.empty().arrive_as_warp();
  }
}

template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kSmall ? 2 : 1)
    gemm_kernel(const __grid_constant__ GemmSetup setup, const __grid_constant__ typename Shape::Args args) {
  extern __shared__ __align__(1024) uint8_t memory[];
  auto& shared = *reinterpret_cast<GemmShared<Shape>*>(memory);
  const int warp = uniform(threadIdx.x / kLanes);
  const int feeder = warp - 4 * Shape::kWarpgroups;

  let_next_kernel_start();
  const int live_rows = args.rows.count();
  if (warp == 0) {
    if (threadIdx.x < Shape::kConsumers * Shape::kResidualSlots) shared.full(0, threadIdx.x).init(1);
    if (threadIdx.x < Shape::kResidualSlots) shared.empty(threadIdx.x).init(4);
    shared.notes_ring().init(kNoteThreads, 4 * Shape::kTeam);
    // The warps whose turn it is, in every block.
    shared.stage_ring(setup).init(1, 4 * Shape::kTeam * Shape::kCluster);
  } else if (warp == 1 && elect()) {
    prefetch_map(setup.weights);
    prefetch_map(setup.in);
    if (args.residual.data != nullptr) prefetch_map(setup.residual);
  }
  __syncthreads();
  if constexpr (Shape::kCluster > 1) sync_cluster();
  const TileWalk<Shape> walk(args, uniform(live_rows), setup.backwards);

  if (feeder >= 0) {
    if constexpr (!Shape::kSmall) shrink_registers<Shape::kFeederRegisters>();
    if (feeder >= 2) {
      feed_notes(args, walk, shared);
    } else if (feeder == 0) {
      feed_stages(args, setup, walk, shared);
    } else if (Shape::kFinish == Finish::kPlain && args.residual.data != nullptr && elect()) {
      feed_residual(args, setup, walk, shared);
    }
    __syncwarp();
  } else {
    if constexpr (!Shape::kSmall) grow_registers<Shape::kRegisters>();
    compute_tiles<T>(args, setup, walk, shared, warp / 4);
  }
  // A block's barriers must outlive the other block's last arrival at them.
  if constexpr (Shape::kCluster > 1) sync_cluster();
}

}  // namespace fuseline::gpu::sm90
