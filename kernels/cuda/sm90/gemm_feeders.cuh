// The three jobs of a GEMM block's last warpgroup, which does all its reading from global memory.
#pragma once

#include "kernels/cuda/sm90/gemm_layout.cuh"

namespace fuseline::gpu::sm90 {

constexpr int kNoteThreads = 2 * kLanes;

// Squares past the last row get any scales.
template <typename Shape>
__device__ __forceinline__ void load_block_scales(const GemmArgs& args, int depth, int row, int k, float* to,
                                                  Barrier full) {
#pragma unroll
  for (int b = 0; b < Shape::kRows; b += kScaleRows) {
    const unsigned from = row + b < args.rows.most ? row + b : 0;
    load_run(shared_address(to + b), args.in_bytes.scales + scale_index(from, k, depth),
             kScaleRows * sizeof(float), full);
  }
}

// One warp. All its lanes keep count, so that the counters live in the uniform registers that TMA reads.
template <typename Shape>
__device__ __forceinline__ void feed_stages(const typename Shape::Args& args, const GemmSetup& setup,
                                            const TileWalk<Shape>& walk, GemmShared<Shape>& shared) {
  constexpr int kShare = Shape::kColumns / Shape::kCluster;
  const uint32_t stages = shared_address(&shared) + setup.stages_at;
  const auto load_weights = [&](const Ring& at, int column, int output) {
    if (!elect()) return;
    at.full().arrive_expecting(setup.stage_bytes + (Shape::kByBlock ? sizeof(shared.block_scales[0]) : 0));
    const uint32_t to = stages + at.stage * setup.stage_bytes + setup.in_bytes;
    multicast_tile<Shape::kCluster>(to + walk.rank() * kShare * kTileRowBytes, setup.weights, column,
                                    output + walk.rank() * kShare, at.full());
  };

  // Weights do not depend on the kernel before, so they fill the ring while it still runs. A block that is
  // too large to start beside that kernel gains nothing by it, and wants its first stage whole instead.
  Ring ring = shared.stage_ring(setup);
  TileOrigin tile = walk.tile(0);
  const int early = walk.count > 0 ? min(setup.depth, Shape::kSmall ? ring.stages : 1) : 0;
  typename Shape::Input first(args, tile.row);
#pragma unroll 1
  for (Ring at = ring; at.stage < early; ++at.stage, first.advance())
    load_weights(at, first.weight_column(at.stage), tile.column);
  wait_for_previous_kernel();

#pragma unroll 1
  for (int index = 0; index < walk.count; tile = walk.tile(++index)) {
    typename Shape::Input input(args, tile.row);
#pragma unroll 1
    for (int k = 0; k < setup.depth; ++k, ring.advance(), input.advance()) {
      if (index > 0 || k >= early) {
        ring.wait_until_empty();
        load_weights(ring, input.weight_column(k), tile.column);
      }
      if (elect()) {
        input.load(stages + ring.stage * setup.stage_bytes, setup.in, k, ring.full());
        if constexpr (Shape::kByBlock)
          load_block_scales<Shape>(args, setup.depth, tile.row, k, shared.scales_of(ring), ring.full());
      }
    }
  }
}

// One thread.
template <typename Shape>
__device__ __forceinline__ void feed_residual(const GemmArgs& args, const GemmSetup& setup,
                                              const TileWalk<Shape>& walk, GemmShared<Shape>& shared) {
  wait_for_previous_kernel();
  unsigned count = 0;
#pragma unroll 1
  for (int index = 0; index < walk.count; ++index) {
    TileOrigin tile = walk.tile(index);
    if (args.residual_period != 0) tile.row %= args.residual_period;
#pragma unroll 1
    for (int square = 0; square < Shape::kTeam * Shape::kSquares; ++square, ++count) {
      constexpr int kDown = Shape::kRows / kSquare;
      const int slot = count % Shape::kResidualSlots;
      const Barrier full = shared.full(index % Shape::kConsumers, slot);
      shared.empty(slot).wait((count / Shape::kResidualSlots + 1) % 2);
      full.arrive_expecting(kSquareBytes);
      load_tile(shared_address(shared.residual(slot)), setup.residual, tile.column + square / kDown * kSquare,
                tile.row + square % kDown * kSquare, full);
    }
  }
}

// kNoteThreads threads.
template <typename Shape>
__device__ __forceinline__ void feed_notes(const GemmArgs& args, const TileWalk<Shape>& walk,
                                           GemmShared<Shape>& shared) {
  const int thread = threadIdx.x % kNoteThreads;
  const int width = args.residual.data != nullptr ? args.out.columns : args.in.columns;
  Ring ring = shared.notes_ring();
#pragma unroll 1
  for (int index = 0; index < walk.count; ++index, ring.advance()) {
    const TileOrigin tile = walk.tile(index);
    TileNotes<Shape>& notes = shared.notes[ring.stage];
    ring.wait_until_empty();
    if (const int column = 4 * thread; column < Shape::kColumns) {
      copy_async(notes.bias + column, args.bias + tile.column + column);
      if (args.gain != nullptr) copy_async(notes.gain + column, args.gain + tile.column + column);
      if constexpr (Shape::kFinish == Finish::kRotary)
        copy_async(notes.turns + column, args.rotary.turns + tile.column + column);
      if constexpr (Shape::kTakesBytes)
        copy_async(notes.weight_scales + column, args.weight_scales + tile.column + column);
      if constexpr (Shape::kMakesBytes) {
        const int first = tile.column / (Shape::kGated ? 2 : 1);
        copy_async(notes.factors + column, args.out_bytes.factors + first + column);
        copy_async(notes.offsets + column, args.out_bytes.offsets + first + column);
      }
    }
    const int live_rows = min(walk.live_rows - tile.row, walk.height(index));
    if (thread == 0) notes.origin = tile, notes.live_rows = live_rows;
    if (index == 0) wait_for_previous_kernel();
#pragma unroll 1
    for (int row = thread; row < live_rows; row += kNoteThreads) {
      if constexpr (Shape::kFinish == Finish::kRotary)
        notes.places[row] = args.rotary.tokens[tile.row + row].place;
      if constexpr (Shape::kOperands == Operands::kBytes)
        notes.in_scales[row] =
            args.in_bytes.scales != nullptr ? load_fresh(args.in_bytes.scales + tile.row + row) : 1;
      if constexpr (!Shape::kTakesBytes || Shape::kFinish == Finish::kPlain)
        notes.rows[row] = standardizer_of(args.moments, tile.row + row, width);
    }
    wait_for_copies();
    ring.full().arrive();
  }
}

}  // namespace fuseline::gpu::sm90
