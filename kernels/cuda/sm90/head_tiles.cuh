// Heads in shared memory, as panels of 64 columns, and a warpgroup's products with them.
#pragma once

#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/sm90/ptx.cuh"
#include "kernels/cuda/sm90/tensor_map.h"
#include "kernels/cuda/sm90/wgmma.cuh"
#include "kernels/gpu/dense_attention.cuh"

namespace fuseline::gpu::sm90 {

// From a `HeadsTensor`'s map of kRows.
template <int kPanels, int kRows>
__device__ __forceinline__ void load_dense_head(uint32_t to, const CUtensorMap& map, Head head, int row,
                                                Barrier full) {
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel)
    load_tile(to + panel * kRows * kTileRowBytes, map, {panel * kTileColumns, row, head.index, head.batch},
              full);
}

// Starts the products of 64 rows of `a`, whose panels have kRows, with all rows of `b`.
template <typename T, int kColumns, int kRows, int kCount>
__device__ __forceinline__ void start_row_products(float (&products)[kCount], Operand a, Operand b) {
  begin_products();
#pragma unroll
  for (int column = 0; column < kColumns; column += 16) {
    const int panel = column / kTileColumns, bytes = column % kTileColumns * 2;
    multiply<T>(products, a.plus(panel * kRows * kTileRowBytes + bytes),
                b.plus(panel * 2 * kCount * kTileRowBytes + bytes), column > 0);
  }
  commit_products();
}

// Starts to add all of `rows`, each times its weight.
template <typename T, int kPanels, int kSums, int kSteps>
__device__ __forceinline__ void start_weighted_rows(float (&sums)[kPanels][kSums],
                                                    const uint32_t (&weights)[kSteps][4], Operand rows) {
  pin(sums);
  begin_products();
#pragma unroll
  for (int i = 0; i < kSteps * kPanels; ++i) {
    const int step = i / kPanels, panel = i % kPanels;
    multiply<T>(sums[panel], weights[step], rows.plus((panel * kSteps + step) * kKeysAStep * kTileRowBytes));
  }
  commit_products();
}

}  // namespace fuseline::gpu::sm90
