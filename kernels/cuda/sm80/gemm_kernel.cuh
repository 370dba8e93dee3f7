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

// With few rows, a weight comes from memory for a few blocks, whose rings are too short to hide that wait. So
// the `sharers` fetch all their weights into the L2 cache at once.
template <typename Shape>
__device__ __forceinline__ void prefetch_weights(const GemmArgs& args, int column, int share, int sharers) {
  constexpr int kLineBytes = 128, kThreadsARow = 4;
  const int row_bytes = args.weights.stride * args.weights.element_bytes;
  const int end = min(column + Shape::kBlockColumns, args.products);
#pragma unroll 1
  for (int line = share * kThreadsARow + threadIdx.x % kThreadsARow; line * kLineBytes < row_bytes;
       line += sharers * kThreadsARow) {
#pragma unroll 1
    for (int row = column + threadIdx.x / kThreadsARow; row < end; row += Shape::kThreads / kThreadsARow)
      prefetch(static_cast<const uint8_t*>(args.weights.data) + int64_t{row} * row_bytes + line * kLineBytes);
  }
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
    gemm_kernel(const __grid_constant__ GemmArgs args, const int height, const bool backwards) {
  extern __shared__ __align__(1024) uint8_t memory[];
  constexpr int kFewRows = 256;
  let_next_kernel_start();
  const int rows = *args.rows.live;
  const unsigned across = ceil_div<unsigned>(args.products, Shape::kBlockColumns);
  const unsigned down = ceil_div<unsigned>(rows, height);
  if (blockIdx.x >= across * down) return wait_for_previous_kernel();
  const uint2 place = place_in_bands(backwards ? across * down - 1 - blockIdx.x : blockIdx.x, across, down);
  const TileOrigin origin = {static_cast<int>(place.y * height),
                             static_cast<int>(place.x * Shape::kBlockColumns)};
  const Region region = {origin, min(rows - origin.row, height)};
  const bool has_residual = Shape::kFinish == Finish::kPlain && args.residual.data != nullptr;

  Stages<Shape> stages(args, region, shared_address(memory));
  if (rows <= kFewRows) prefetch_weights<Shape>(args, origin.column, place.y, down);
  wait_for_previous_kernel();
  stages.start_on_input();
  ResidualReader<Shape> residual(args, region);
  if (has_residual) residual.prefetch_region();
  const NoteShare<Shape> share(args, region);
  TileSums<Shape> sums;
  sum_tile<T>(args, stages, region, sums);

  if (has_residual) residual.start(0);
  auto& notes = *reinterpret_cast<BlockNotes<Shape>*>(memory);
  stages.finish();
  share.store(notes, region);
  __syncthreads();
  if (uniform(own_row()) < region.rows) finish_tile<T>(args, sums, notes[Shape::side()], residual);
}

}  // namespace fuseline::gpu::sm80
