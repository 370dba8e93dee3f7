// What a GEMM kernel is compiled for: its operands, its epilogue, and how its warps share a tile.
#pragma once

#include "kernels/cuda/common/gemm_tile.cuh"
#include "kernels/cuda/sm90/ptx.cuh"
#include "kernels/cuda/sm90/tensor_map.h"

namespace fuseline::gpu::sm90 {

constexpr int kSquareBytes = kSquare * kTileRowBytes;
constexpr int kMostStages = 24;

static_assert(kScaleBlock == kTileRowBytes && kScaleRows == kSquare);

// Loads the stages of one tile's input from a matrix, in order.
template <int kStageColumns>
struct RowLoader {
  int row;

  static CUtensorMap map(const GemmArgs& args, int tile_rows) {
    return tile_map(args.in, args.rows.most, tile_rows);
  }
  static int depth(const GemmArgs& args) { return ceil_div(args.in.columns, kStageColumns); }

  __device__ RowLoader(const GemmArgs& /*args*/, int first_row) : row(first_row) {}
  __device__ int weight_column(int stage) const { return stage * kStageColumns; }
  __device__ void load(uint32_t to, const CUtensorMap& from, int stage, Barrier full) const {
    load_tile(to, from, stage * kStageColumns, row, full);
  }
  __device__ void advance() {}
};

// With a team, each of a consumer's warpgroups takes one row of squares. Where arithmetic outside the tensor
// cores is the limit, it takes that many warps to hide its latency.
template <Operands kOperandKind, Finish kFinishKind, int kTileRows, int kTileOutputs, int kConsumerCount,
          int kClusterSize, int kTeamSize = 1>
struct GemmShape : TileShape<kOperandKind, kFinishKind, kTileRows, kTileOutputs, kTeamSize> {
  using Tile = typename GemmShape::TileShape;
  using Tile::kTeam, Tile::kColumns, Tile::kTakesBytes, Tile::kByBlock, Tile::kSquares;
  static_assert(kTeam == 1 || Tile::kSquaresDown == 1);

  // They take tiles in turn. One more warpgroup feeds them.
  static constexpr int kConsumers = kConsumerCount;
  // A cluster's blocks take tiles above each other. Each loads a share of the weights for all of them.
  static constexpr int kCluster = kClusterSize;

  static constexpr int kWarpgroups = kConsumers * kTeam;
  static constexpr int kThreads = (kWarpgroups + 1) * kWarpgroup;
  static constexpr bool kSmall = kWarpgroups == 1;  // Two blocks fit on a multiprocessor.
  // In other blocks the feeders lend their registers. 192 sums of bytes need all that they can spare.
  static constexpr bool kShortOfRegisters = kColumns == 192 && kTakesBytes;
  static constexpr int kFeederRegisters = kShortOfRegisters ? 24 : kWarpgroups > 2 ? 32 : 40;
  static constexpr int kRegisters =
      (65536 / kThreads / 8 * 8 * (kWarpgroups + 1) - kFeederRegisters) / kWarpgroups / 8 * 8;

  static constexpr int kStageColumns = kTakesBytes ? kTileRowBytes : kTileColumns;
  using Args = GemmArgs;
  using Input = RowLoader<kStageColumns>;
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

}  // namespace fuseline::gpu::sm90
