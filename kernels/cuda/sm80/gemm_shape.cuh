// What a GEMM kernel is compiled for: its tile, and its ring of shared-memory stages.
#pragma once

#include "kernels/cuda/common/gemm_tile.cuh"
#include "kernels/cuda/sm80/panel.cuh"

namespace fuseline::gpu::sm80 {

// A block's part of the result.
struct Region {
  TileOrigin origin;
  int rows;  // Those that are live, and that no other block takes.
};

// A block is one warpgroup. A stage holds kStageRowBytes of each of its input rows, and then of its weight
// rows.
template <Operands kOperandKind, Finish kFinishKind, int kTileRows, int kTileOutputs, int kStageRowBytes,
          int kStageCount>
struct GemmShape : TileShape<kOperandKind, kFinishKind, kTileRows, kTileOutputs, 1> {
  static constexpr int kThreads = kWarpgroup;
  // As far as registers go. A thread needs about 100 beside its sums.
  static constexpr int kBlocksAtOnce = kTileRows * kTileOutputs / kThreads > 64 ? 2 : 3;

  static constexpr int kRowBytes = kStageRowBytes;
  static constexpr int kStages = kStageCount;
  static constexpr int kInBytes = kTileRows * kRowBytes;
  static constexpr int kStageBytes = kInBytes + kTileOutputs * kRowBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes;
  static_assert(kSharedBytes <= kMostSharedBytes);
  static_assert(kOperandKind != Operands::kByteBlocks || kRowBytes == kScaleBlock);

  using Args = GemmArgs;
  using Input = PanelCopier<kRowBytes, kTileRows, kThreads, false>;

  __device__ static int row_bytes(const Args& args) {
    return args.in.columns * (GemmShape::kTakesBytes ? 1 : 2);
  }
  __device__ static Input input(const Args& args, const Region& region) {
    return {args.in, region.origin.row, 0, region.rows, row_bytes(args)};
  }
};

}  // namespace fuseline::gpu::sm80
