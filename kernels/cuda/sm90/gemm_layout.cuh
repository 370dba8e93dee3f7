// What the warps of a GEMM block share: the tile shape, the order of tiles, and the plan of shared memory.
#pragma once

#include "kernels/cuda/sm90/gemm.h"
#include "kernels/cuda/sm90/ptx.cuh"
#include "kernels/cuda/sm90/tensor_map.h"
#include "kernels/gpu/moments.cuh"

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
  static constexpr int kConsumers =
      kConsumerCount;  // They take tiles in turn. One more warpgroup feeds them.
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
  // Of a thread in other blocks, where the feeders lend theirs.
  static constexpr int kFeederRegisters = kWarpgroups > 2 ? 32 : kTakesBytes&& kColumns == 192 ? 24 : 40;
  static constexpr int kRegisters =
      (65536 / kThreads / 8 * 8 * (kWarpgroups + 1) - kFeederRegisters) / kWarpgroups / 8 * 8;

  // Of a warpgroup.
  static constexpr int kSquaresDown = kRows / kSquare / kTeam;
  static constexpr int kSquares = kSquaresDown * kColumns / kSquare;
  static_assert(kTeam == 1 || kSquaresDown == 1);

  static constexpr int kStageColumns = kTakesBytes ? kTileRowBytes : kTileColumns;
  static constexpr int kStagesAtMost = !kByBlock ? kMostStages : kSmall ? 8 : 4;
  static constexpr int kNoteSlots = kSmall ? 1 : 2 * kConsumers;
  // In squares. More than two cost the main loop a stage, but one of bytes is too short to hide their
  // latency.
  static constexpr int kResidualSlots = kTeam > 1                ? kTeam* kSquares
                                        : !kTakesBytes || kSmall ? 2
                                        : kSquares == 6          ? 3
                                                                 : 4;
  static_assert(kSmall || kTeam * kSquares % kResidualSlots == 0);
};

template <typename Shape>
using TileSums = float[Shape::kSquaresDown][Shape::kColumns / 2];

// A consumer's first row in a square, and its first column.
__device__ __forceinline__ int own_row() {
  return threadIdx.x % kWarpgroup / kLanes * 16 + threadIdx.x % kLanes / 4;
}
__device__ __forceinline__ int own_column() { return threadIdx.x % 4 * kVector; }

struct GemmSetup {
  CUtensorMap in, weights, residual;
  int stages_at;  // In shared memory.
  int stages;
  int in_bytes;  // Of a stage. With fewer rows than a tile has, the products' other rows are noise.
  int stage_bytes;
  int depth;  // Stages a tile.
  bool backwards;
};

struct TileOrigin {
  int row, column;
};

// This block's tiles. Neighbouring blocks go along a row of tiles, so the input is read from memory once. A
// last wave that would leave half the clusters idle is cut into tiles of half the height.
template <typename Shape>
struct TileWalk {
  int live_rows, across, down, count;
  int halved = -1;  // The index of a tile of half the height.
  bool backwards;

  __device__ TileWalk(const GemmArgs& args, int rows, bool from_last_row)
      : live_rows(rows),
        across(ceil_div<unsigned>(args.products, Shape::kColumns)),
        down(ceil_div<unsigned>(rows, Shape::kRows * Shape::kCluster)),
        count(static_cast<unsigned>(across * down) / clusters()),
        backwards(from_last_row) {
    const int rest = across * down - count * clusters();
    const bool halves = Shape::kSquaresDown == 2 && 2 * rest <= clusters();
    if (cluster() >= (halves ? 2 * rest : rest)) return;
    if (halves) halved = count;
    ++count;
  }

  __device__ static int cluster() { return blockIdx.x / Shape::kCluster; }
  __device__ static int clusters() { return gridDim.x / Shape::kCluster; }
  __device__ static int rank() { return blockIdx.x % Shape::kCluster; }

  __device__ bool is_halved(int index) const { return Shape::kSquaresDown == 2 && index == halved; }
  __device__ int height(int index) const { return is_halved(index) ? kSquare : Shape::kRows; }

  __device__ TileOrigin tile(int index) const {
    const unsigned place = (is_halved(index) ? cluster() / 2 : cluster()) + index * clusters();
    const int step = place / across;
    const int row = ((backwards ? down - 1 - step : step) * Shape::kCluster + rank()) * Shape::kRows;
    return {row + (is_halved(index) ? cluster() % 2 * kSquare : 0),
            static_cast<int>(place - step * across) * Shape::kColumns};
  }
};

template <typename Shape>
struct OwnNotes {};

template <typename Shape>
  requires(Shape::kFinish == Finish::kRotary)
struct OwnNotes<Shape> {
  float turns[Shape::kColumns];
  float places[Shape::kRows];
};

template <typename Shape>
  requires(Shape::kMakesBytes)
struct OwnNotes<Shape> {
  float factors[Shape::kColumns];  // A gate uses the first half.
  float offsets[Shape::kColumns];
};

template <typename Shape>
struct ByteNotes {};

template <typename Shape>
  requires(Shape::kTakesBytes)
struct ByteNotes<Shape> {
  float weight_scales[Shape::kColumns];
  float in_scales[Shape::kRows];
};

// All that an epilogue needs but the residual.
template <typename Shape>
struct alignas(16) TileNotes : OwnNotes<Shape>, ByteNotes<Shape> {
  float bias[Shape::kColumns];
  float gain[Shape::kColumns];
  Standardizer rows[Shape::kRows];  // Of the residual if there is one, else of the input.
  TileOrigin origin;
  int live_rows;  // From the origin.
};

// The start of shared memory. The residual's slots, if there is one, and the stages follow.
template <typename Shape>
struct alignas(1024) GemmShared {
  uint64_t stage_barriers[2 * kMostStages];
  uint64_t notes_barriers[2 * Shape::kNoteSlots];
  // A consumer has "full" barriers of its own: it may come to them several phases after its last visit.
  uint64_t residual_full[Shape::kConsumers * Shape::kResidualSlots];
  uint64_t residual_empty[Shape::kResidualSlots];
  TileNotes<Shape> notes[Shape::kNoteSlots];
  alignas(16) float block_scales[Shape::kByBlock ? 2 * Shape::kStagesAtMost : 1]
                                [Shape::kByBlock ? Shape::kRows : 1];

  __device__ Ring stage_ring(const GemmSetup& setup) {
    return {shared_address(stage_barriers), setup.stages};
  }
  // Laps take turns, since a stage is released before its scales have surely been read.
  __device__ float* scales_of(const Ring& stage) { return block_scales[2 * stage.stage + stage.lap]; }
  __device__ Ring notes_ring() { return {shared_address(notes_barriers), Shape::kNoteSlots}; }
  __device__ Barrier full(int consumer, int slot) {
    return {shared_address(residual_full + consumer * Shape::kResidualSlots + slot)};
  }
  __device__ Barrier empty(int slot) { return {shared_address(residual_empty + slot)}; }
  __device__ uint8_t* residual(int slot) {
    return reinterpret_cast<uint8_t*>(this + 1) + slot * kSquareBytes;
  }
};

}  // namespace fuseline::gpu::sm90
