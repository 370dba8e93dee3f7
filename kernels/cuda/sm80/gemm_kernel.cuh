// The GEMM's kernel. A block takes one region. Up to three share a multiprocessor, so that one's start and
// epilogue run under another's products.
#pragma once

#include "kernels/cuda/common/gemm_byte_epilogue.cuh"
#include "kernels/cuda/sm80/gemm_notes.cuh"
#include "kernels/cuda/sm80/gemm_products.cuh"

namespace fuseline::gpu::sm80 {

// Counted in regions. Blocks go down a band of rows and then across it, so that those which run together
// share both operands in the L2 cache, even a small one.
__device__ __forceinline__ uint2 place_in_bands(unsigned index, unsigned across, unsigned down) {
  constexpr unsigned kBand = 8;
  const unsigned first = index / (kBand * across) * kBand, height = min(kBand, down - first);
  index -= first * across;
  return {.x = index / height, .y = first + index % height};
}

template <typename T, typename Shape>
__device__ __forceinline__ void finish_tile(const GemmArgs& args, TileSums<Shape>& sums,
                                            TileNotes<Shape>& notes, ResidualReader<Shape>& residual) {
  if constexpr (Shape::kOperands == Operands::kBytes) apply_input_scales(sums, notes, 0);
  if constexpr (Shape::kMakesBytes) {
#pragma unroll
    for (int b = 0; b < Shape::kSquaresDown; ++b) {
      ScaleBlock<Shape> block(notes, b * kSquare);
      block.take(sums[b], args.activation);
      block.store(args.out_bytes);
    }
  } else {
    finish_as_halves<T>(
        args, sums, notes, 0, [&](int square) { return residual.take(square); }, [](int /*square*/) {});
  }
}

// A region is `height` rows high: a multiple of 16, and at most the shape's.
template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocksAtOnce)
    gemm_kernel(const __grid_constant__ typename Shape::Args args, const int height, const bool backwards) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const int rows = args.rows.count();
  const unsigned across = ceil_div<unsigned>(args.products, Shape::kColumns);
  const unsigned down = ceil_div<unsigned>(rows, height);
  if (blockIdx.x >= across * down) return wait_for_previous_kernel();
  const uint2 place = place_in_bands(backwards ? across * down - 1 - blockIdx.x : blockIdx.x, across, down);
  const TileOrigin origin = {static_cast<int>(place.y * height), static_cast<int>(place.x * Shape::kColumns)};
  const Region region = {origin, min(rows - origin.row, height)};
  const bool has_residual = Shape::kFinish == Finish::kPlain && args.residual.data != nullptr;

  Stages<Shape> stages(args, region, shared_address(memory));
  wait_for_previous_kernel();
  stages.start_on_input();
  ResidualReader<Shape> residual(args, region);
  if (has_residual) residual.prefetch_region();
  const NoteShare<Shape> share(args, region);
  TileSums<Shape> sums;
  sum_tile<T>(args, stages, region, sums);

  // Any sooner, and the next kernel's blocks would crowd onto the few multiprocessors that have room.
  let_next_kernel_start();
  if (has_residual) residual.start(0);
  auto& notes = *reinterpret_cast<TileNotes<Shape>*>(memory);
  stages.finish();
  share.store(notes, region);
  __syncthreads();
  if (uniform(own_row()) < region.rows) finish_tile<T>(args, sums, notes, residual);
}

}  // namespace fuseline::gpu::sm80
