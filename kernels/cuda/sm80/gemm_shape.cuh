// What a GEMM kernel is compiled for: its tile, and its ring of shared-memory stages.
#pragma once

#include "kernels/cuda/common/gemm_tile.cuh"
#include "kernels/cuda/sm80/panel.cuh"

namespace fuseline::gpu::sm80 {

// A block's warpgroups stand side by side, each with a tile of kTileOutputs. A stage holds kStageRowBytes of
// each input row, and then of each of the block's weight rows.
template <Operands kOperandKind, Finish kFinishKind, int kTileRows, int kTileOutputs, int kStageRowBytes,
          int kStageCount, int kWarpgroupCount = 1>
struct GemmShape : TileShape<kOperandKind, kFinishKind, kTileRows, kTileOutputs, 1> {
  static constexpr int kWarpgroups = kWarpgroupCount;
  static constexpr int kThreads = kWarpgroups * kWarpgroup;
  static constexpr int kBlockColumns = kWarpgroups * kTileOutputs;
  static_assert(kBlockColumns <= kConstantPadding);
  // As far as registers go. A thread needs about 100 beside its sums.
  static constexpr int kBlocksAtOnce = (kTileRows * kTileOutputs / kWarpgroup > 64 ? 2 : 3) / kWarpgroups;

  static constexpr int kRowBytes = kStageRowBytes;
  static constexpr int kStages = kStageCount;
  static constexpr int kInBytes = kTileRows * kRowBytes;
  static constexpr int kStageBytes = kInBytes + kBlockColumns * kRowBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes;
  static_assert(kSharedBytes <= kMostSharedBytes);
  static_assert(kOperandKind != Operands::kByteBlocks || kRowBytes == kScaleBlock);

  // The thread's warpgroup.
  __device__ static int side() { return threadIdx.x % kThreads / kWarpgroup; }
};

// A block's part of the result.
struct Region {
  TileOrigin origin;
  int rows;  // Those that are live, and that no other block takes.
};

}  // namespace fuseline::gpu::sm80
