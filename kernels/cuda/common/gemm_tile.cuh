// A GEMM's tile as its epilogue sees it, on any path: its kind, where its sums lie, and its constants.
#pragma once

#include "kernels/cuda/common/ptx.cuh"
#include "kernels/gpu/gemm.h"
#include "kernels/gpu/moments.cuh"

namespace fuseline::gpu {

// The epilogue takes a tile in squares of this side: down the tile, then across.
constexpr int kSquare = 64;

enum class Operands : uint8_t {
  kHalves,
  kBytes,       // int8 or FP8, with at most one scale a row.
  kByteBlocks,  // int8 with a scale for each stage of a row.
};

// What the epilogue does. Each has kernels of its own, since its speed depends on its code being short.
enum class Finish : uint8_t { kPlain, kGated, kRotary, kToBytes, kGatedToBytes };

// What the epilogue must know of a kernel. Warp w of a warpgroup has the rows from 16 w on in each of
// `kSquaresDown` squares, and all their columns.
template <Operands kOperandKind, Finish kFinishKind, int kTileRows, int kTileOutputs, int kTeamSize>
struct TileShape {
  static constexpr Operands kOperands = kOperandKind;
  static constexpr Finish kFinish = kFinishKind;
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileOutputs;
  static constexpr int kTeam = kTeamSize;  // The warpgroups that share a tile's rows.
  static_assert(kColumns <= kConstantPadding && kRows <= kPeriodPadding);

  static constexpr bool kTakesBytes = kOperands != Operands::kHalves;
  static constexpr bool kByBlock = kOperands == Operands::kByteBlocks;
  static constexpr bool kMakesBytes = kFinish == Finish::kToBytes || kFinish == Finish::kGatedToBytes;
  static constexpr bool kGated = kFinish == Finish::kGated || kFinish == Finish::kGatedToBytes;

  // Of a warpgroup.
  static constexpr int kSquaresDown = kRows / kSquare / kTeam;
  static constexpr int kSquares = kSquaresDown * kColumns / kSquare;

  // Where a row of the product goes.
  __device__ static int out_row(const GemmArgs& /*args*/, int row) { return row; }

  // A head's norm needs a tile of its width, and rotation has no other use for the widest.
  static bool suits(const GemmArgs& args) {
    return args.rotary.normed ? args.rotary.head_size == kColumns
                              : kFinish != Finish::kRotary || kColumns < 256;
  }
};

template <typename Shape>
using TileSums = float[Shape::kSquaresDown][Shape::kColumns / 2];

template <int kSquaresDown, int kCount>
__device__ __forceinline__ void convert_sums(const int (&whole)[kSquaresDown][kCount],
                                             float (&sums)[kSquaresDown][kCount]) {
#pragma unroll
  for (int i = 0; i < kSquaresDown * kCount; ++i)
    sums[i / kCount][i % kCount] = static_cast<float>(whole[i / kCount][i % kCount]);
}

// As `with_type`. From bytes to bytes there is no 16-bit value, so one kernel serves both types.
template <typename Shape, typename Body>
void with_element(const Launch& launch, Body body) {
  if constexpr (Shape::kTakesBytes && Shape::kMakesBytes) {
    body(Half{});
  } else {
    with_type(launch, body);
  }
}

// A thread's first row in a square, and its first column.
__device__ __forceinline__ int own_row() {
  return threadIdx.x % kWarpgroup / kLanes * 16 + threadIdx.x % kLanes / 4;
}
__device__ __forceinline__ int own_column() { return threadIdx.x % 4 * kVector; }

struct TileOrigin {
  int row, column;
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

}  // namespace fuseline::gpu
