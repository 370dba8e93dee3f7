// What a GEMM block reads from global memory for its epilogue.
#pragma once

#include "kernels/cuda/sm80/gemm_shape.cuh"

namespace fuseline::gpu::sm80 {

// A thread's share of the notes. It waits in registers, since the stages take all of shared memory.
template <typename Shape>
class NoteShare {
 public:
  __device__ NoteShare(const GemmArgs& args, const Region& region) {
#pragma unroll
    for (int i = 0; i < kOwnColumns; ++i) {
      const int product = region.origin.column + column(i);
      Column& own = columns_[i];
      own.bias = __ldg(args.bias + product);
      if (!Shape::kMakesBytes && args.gain != nullptr) own.gain = __ldg(args.gain + product);
      if constexpr (kRotates) own.turns = __ldg(args.rotary.turns + product);
      if constexpr (Shape::kTakesBytes) own.weight_scale = __ldg(args.weight_scales + product);
      if constexpr (Shape::kMakesBytes) {
        const int output = region.origin.column / (Shape::kGated ? 2 : 1) + column(i);
        own.factor = __ldg(args.out_bytes.factors + output);
        own.offset = __ldg(args.out_bytes.offsets + output);
      }
    }
    if (static_cast<int>(threadIdx.x) >= region.rows) return;
    const int row = region.origin.row + threadIdx.x;
    if constexpr (kRotates) place_ = args.rotary.tokens[row].place;
    if (Shape::kOperands == Operands::kBytes && args.in_bytes.scales != nullptr)
      in_scale_ = load_fresh(args.in_bytes.scales + row);
    if constexpr (!Shape::kTakesBytes || Shape::kFinish == Finish::kPlain)
      row_ = standardizer_of(args.moments, row,
                             args.residual.data != nullptr ? args.out.columns : args.in.columns);
  }

  __device__ void store(TileNotes<Shape>& notes, const Region& region) const {
#pragma unroll
    for (int i = 0; i < kOwnColumns && threadIdx.x < Shape::kColumns; ++i) {
      const int at = column(i);
      const Column& own = columns_[i];
      notes.bias[at] = own.bias;
      notes.gain[at] = own.gain;
      if constexpr (kRotates) notes.turns[at] = own.turns;
      if constexpr (Shape::kTakesBytes) notes.weight_scales[at] = own.weight_scale;
      if constexpr (Shape::kMakesBytes) notes.factors[at] = own.factor, notes.offsets[at] = own.offset;
    }
    if (threadIdx.x == 0) notes.origin = region.origin, notes.live_rows = region.rows;
    if (threadIdx.x >= Shape::kRows) return;
    notes.rows[threadIdx.x] = row_;
    if constexpr (kRotates) notes.places[threadIdx.x] = place_;
    if constexpr (Shape::kTakesBytes) notes.in_scales[threadIdx.x] = in_scale_;
  }

 private:
  static_assert(Shape::kRows <= Shape::kThreads);
  static constexpr bool kRotates = Shape::kFinish == Finish::kRotary;
  static constexpr int kOwnColumns = ceil_div(Shape::kColumns, Shape::kThreads);
  __device__ static unsigned column(int i) { return (threadIdx.x + i * Shape::kThreads) % Shape::kColumns; }

  struct Column {
    float bias, gain, turns, weight_scale, factor, offset;
  } columns_[kOwnColumns] = {};
  Standardizer row_;
  float place_ = 0, in_scale_ = 1;
};

// Reads a thread's vectors of the residual, a square ahead of the epilogue.
template <typename Shape>
class ResidualReader {
 public:
  struct Vectors {
    uint4 at[2][2];
    __device__ const uint4& operator()(int h, int g) const { return at[h][g]; }
  };

  __device__ ResidualReader(const GemmArgs& args, const Region& region)
      : matrix_(args.residual), region_(region) {
    if (args.residual_period != 0) region_.origin.row %= args.residual_period;
  }

  // So that the epilogue finds it in the L2 cache.
  __device__ void prefetch_region() const {
    if (static_cast<int>(threadIdx.x) >= region_.rows) return;
#pragma unroll
    for (int across = 0; across < Shape::kColumns; across += kSquare) {
      const int column = region_.origin.column + across;
      if (column < matrix_.columns) prefetch(vector_at(matrix_, region_.origin.row + threadIdx.x, column));
    }
  }

  __device__ void start(int square) {
    const int first = region_.origin.column + square / Shape::kSquaresDown * kSquare;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = square % Shape::kSquaresDown * kSquare + own_row() + i / 2 * 8;
      const int column = first + own_column() + i % 2 * kOutputGroup;
      if (square < Shape::kSquares && row < region_.rows && column < matrix_.columns)
        next_.at[i / 2][i % 2] = load_fresh(vector_at(matrix_, region_.origin.row + row, column));
    }
  }

  // In order, from the one that was started.
  __device__ Vectors take(int square) {
    const Vectors taken = next_;
    start(square + 1);
    return taken;
  }

 private:
  const Matrix& matrix_;
  Region region_;
  Vectors next_ = {};
};

}  // namespace fuseline::gpu::sm80
