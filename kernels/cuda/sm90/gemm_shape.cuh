// What a GEMM kernel is compiled for: its operands, its epilogue, and how its warps share a tile.
#pragma once

#include "kernels/cuda/sm90/gemm.h"
#include "kernels/cuda/sm90/ptx.cuh"
#include "kernels/cuda/sm90/tensor_map.h"

namespace fuseline::gpu::sm90 {

// The epilogue takes a tile in squares of this side: down the tile, then across.
constexpr int kSquare = 64;
constexpr int kSquareBytes = kSquare * kTileRowBytes;
constexpr int kMostStages = 24;

enum class Operands : uint8_t {
  kHalves,
  kBytes,       // int8 or FP8, with at most one scale a row.
  kByteBlocks,  // int8 with a scale for each stage of a row.
};
static_assert(kScaleBlock == kTileRowBytes && kScaleRows == kSquare);

// What the epilogue does. Each has kernels of its own, since its speed depends on its code being short.
enum class Finish : uint8_t { kPlain, kGated, kRotary, kToBytes, kGatedToBytes };

template <Operands kOperandKind, Finish kFinishKind, int kTileRows, int kTileOutputs, int kConsumerCount,
          int kClusterSize, int kTeamSize = 1>
struct GemmShape {
  static constexpr Operands kOperands = kOperandKind;
  static constexpr Finish kFinish = kFinishKind;
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileOutputs;
  // They take tiles in turn. One more warpgroup feeds them.
  static constexpr int kConsumers = kConsumerCount;
  // A cluster's blocks take tiles above each other. Each loads a share of the weights for all of them.
  static constexpr int kCluster = kClusterSize;
  // A consumer's warpgroups, which then take one row of squares each. Where arithmetic outside the tensor
  // cores is the limit, it takes that many warps to hide its latency.
  static constexpr int kTeam = kTeamSize;

  static constexpr bool kTakesBytes = kOperands != Operands::kHalves;
  static constexpr bool kByBlock = kOperands == Operands::kByteBlocks;
  static constexpr bool kMakesBytes = kFinish == Finish::kToBytes || kFinish == Finish::kGatedToBytes;
  static constexpr bool kGated = kFinish == Finish::kGated || kFinish == Finish::kGatedToBytes;

  static constexpr int kWarpgroups = kConsumers * kTeam;
  static constexpr int kThreads = (kWarpgroups + 1) * kWarpgroup;
  static constexpr bool kSmall = kWarpgroups == 1;  // Two blocks fit on a multiprocessor.
  // In other blocks the feeders lend their registers. 192 sums of bytes need all that they can spare.
  static constexpr bool kShortOfRegisters = kColumns == 192 && kTakesBytes;
  static constexpr int kFeederRegisters = kShortOfRegisters ? 24 : kWarpgroups > 2 ? 32 : 40;
  static constexpr int kRegisters =
      (65536 / kThreads / 8 * 8 * (kWarpgroups + 1) - kFeederRegisters) / kWarpgroups / 8 * 8;

  // Of a warpgroup.
  static constexpr int kSquaresDown = kRows / kSquare / kTeam;
  static constexpr int kSquares = kSquaresDown * kColumns / kSquare;
  static_assert(kTeam == 1 || kSquaresDown == 1);

  static constexpr int kStageColumns = kTakesBytes ? kTileRowBytes : kTileColumns;
  static constexpr int kStagesAtMost = !kByBlock ? kMostStages : kSmall ? 8 : 4;
  static constexpr int kNoteSlots = kSmall ? 1 : 2 * kConsumers;
  // Squares. More than two cost a stage, but a tile of bytes is over too soon to hide their latency.
  static constexpr int kResidualSlots = [] {
    if (kTeam > 1) return kTeam * kSquares;
    if (kSmall || !kTakesBytes) return 2;
    return kSquares == 6 ? 3 : 4;
  }();
  static_assert(kSmall || kTeam * kSquares % kResidualSlots == 0);
};

template <typename Shape>
using TileSums = float[Shape::kSquaresDown][Shape::kColumns / 2];

// A consumer's first row in a square, and its first column.
__device__ __forceinline__ int own_row() {
  return threadIdx.x % kWarpgroup / kLanes * 16 + threadIdx.x % kLanes / 4;
}
__device__ __forceinline__ int own_column() { return threadIdx.x % 4 * kVector; }

}  // namespace fuseline::gpu::sm90
