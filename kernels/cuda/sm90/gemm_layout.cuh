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
constexpr int kResidualSlots = 2;  // Squares. A whole tile's residual would cost the main loop a stage.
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
          int kClusterSize>
struct GemmShape {
  static constexpr Operands kOperands = kOperandKind;
  static constexpr Finish kFinish = kFinishKind;
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileOutputs;
  static constexpr int kConsumers = kConsumerCount;  // Warpgroups. One more feeds them.
  // A cluster's blocks take tiles above each other. Each loads a share of the weights for all of them.
  static constexpr int kCluster = kClusterSize;

  static constexpr int kThreads = (kConsumers + 1) * kWarpgroup;
  static constexpr int kSquaresDown = kRows / kSquare;
  static constexpr int kSquares = kSquaresDown * kColumns / kSquare;
  static_assert(kConsumers == 1 || kSquares % kResidualSlots == 0);

  static constexpr bool kTakesBytes = kOperands != Operands::kHalves;
  static constexpr bool kMakesBytes = kFinish == Finish::kToBytes || kFinish == Finish::kGatedToBytes;
  static constexpr bool kGated = kFinish == Finish::kGated || kFinish == Finish::kGatedToBytes;
  static constexpr int kStageColumns = kTakesBytes ? kTileRowBytes : kTileColumns;
  // Two such blocks share a multiprocessor, with no room for the residual's slots: it takes a stage.
  static constexpr bool kByBlock = kOperands == Operands::kByteBlocks;
  static constexpr int kStagesAtMost = kByBlock ? 1024 / kRows : kMostStages;
  // Of a consumer, if the feeders lend it theirs.
  static constexpr int kRegisters = kConsumers == 2 ? 232 : kSquares > 2 || kMakesBytes ? 216 : 0;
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
  uint64_t notes_barriers[2 * Shape::kConsumers];
  // A consumer has "full" barriers of its own: it may come to them several phases after its last visit.
  uint64_t residual_full[Shape::kConsumers * kResidualSlots];
  uint64_t residual_empty[kResidualSlots];
  TileNotes<Shape> notes[Shape::kConsumers];
  alignas(
      16) float block_scales[Shape::kByBlock ? Shape::kStagesAtMost : 1][Shape::kByBlock ? Shape::kRows : 1];

  __device__ Ring stage_ring(const GemmSetup& setup) {
    return {shared_address(stage_barriers), setup.stages};
  }
  __device__ Ring notes_ring() { return {shared_address(notes_barriers), Shape::kConsumers}; }
  __device__ Barrier full(int consumer, int slot) {
    return {shared_address(residual_full + consumer * kResidualSlots + slot)};
  }
  __device__ Barrier empty(int slot) { return {shared_address(residual_empty + slot)}; }
  __device__ uint8_t* residual(int slot) {
    return reinterpret_cast<uint8_t*>(this + 1) + slot * kSquareBytes;
  }
};

}  // namespace fuseline::gpu::sm90
