// What a warpgroup does to its tile after the products. Its constants wait in shared memory by then, and
// results go from registers straight to their rows.
#pragma once

#include "kernels/cuda/common/gemm_tile.cuh"
#include "kernels/gpu/activation.cuh"

namespace fuseline::gpu {

__device__ __forceinline__ void load_shared(const float* from, float (&v)[kVector]) {
  const float4 low = reinterpret_cast<const float4*>(from)[0],
               high = reinterpret_cast<const float4*>(from)[1];
  v[0] = low.x, v[1] = low.y, v[2] = low.z, v[3] = low.w;
  v[4] = high.x, v[5] = high.y, v[6] = high.z, v[7] = high.w;
}

// Where a thread holds column i of its 8 in group g, for its row h.
constexpr int sum_index(int h, int g, int i) { return 16 * g + i / 2 * 4 + 2 * h + i % 2; }

template <typename Shape>
__device__ __forceinline__ void apply_input_scales(TileSums<Shape>& sums, const TileNotes<Shape>& notes,
                                                   int first_row) {
#pragma unroll
  for (int b = 0; b < Shape::kSquaresDown; ++b) {
    const float* own = notes.in_scales + first_row + b * kSquare + own_row();
    const float scales[] = {own[0], own[8]};
#pragma unroll
    for (int i = 0; i < Shape::kColumns / 2; ++i) sums[b][i] *= scales[i / 2 % 2];
  }
  pin(sums);
}

// Turns a thread's sums of one group, which starts at `column` for it, into the values of its two rows. Sums
// of halves are divided by the input rows' deviations, through `scales`; sums of bytes have a scale a column.
template <typename Shape>
__device__ __forceinline__ void add_bias(const TileNotes<Shape>& notes, const float* sums,
                                         const float (&scales)[2], int column, float (&upper)[kVector],
                                         float (&lower)[kVector]) {
  float bias[kVector], weight_scales[kVector] = {};
  load_shared(notes.bias + column, bias);
  if constexpr (Shape::kTakesBytes) load_shared(notes.weight_scales + column, weight_scales);
  const auto value = [&](int h, int i) {
    return fmaf(sums[sum_index(h, 0, i)], Shape::kTakesBytes ? weight_scales[i] : scales[h], bias[i]);
  };
#pragma unroll
  for (int i = 0; i < kVector; ++i) upper[i] = value(0, i), lower[i] = value(1, i);
}

// For a tile that is one head wide: folds the head's RMS norm, but for its gain, into each row's scale.
template <typename Shape>
__device__ __forceinline__ void scale_heads(const TileSums<Shape>& sums, TileNotes<Shape>& notes,
                                            float epsilon) {
#pragma unroll
  for (int b = 0; b < Shape::kSquaresDown; ++b) {
    float squares[4] = {};
#pragma unroll
    for (int i = 0; i < Shape::kColumns / 2; ++i)
      squares[i % 4] = fmaf(sums[b][i], sums[b][i], squares[i % 4]);
    const float totals[] = {lane_sum<4>(squares[0] + squares[1]), lane_sum<4>(squares[2] + squares[3])};
    // Of the four threads that share these rows, two take one each.
    if (const int h = threadIdx.x % 4; h < 2) {
      float& scale = notes.rows[b * kSquare + own_row() + 8 * h].scale;
      scale *= rsqrtf(fmaf(h == 0 ? totals[0] : totals[1], scale * scale / Shape::kColumns, epsilon));
    }
  }
  __syncwarp();
}

// The same for sums of bytes, which have a scale and a bias for each column. So the norm comes after those,
// and takes the place of each row's scale only for `store_rotated`.
template <typename Shape>
__device__ __forceinline__ void measure_heads(const TileSums<Shape>& sums, TileNotes<Shape>& notes,
                                              float epsilon) {
#pragma unroll
  for (int r = 0; r < 2 * Shape::kSquaresDown; ++r) {
    const int b = r / 2, h = r % 2, row = b * kSquare + own_row() + 8 * h;
    float squares = 0;
#pragma unroll
    for (int g = 0; g < Shape::kColumns / kOutputGroup; ++g) {
      float scales[kVector], bias[kVector];
      load_shared(notes.weight_scales + g * kOutputGroup + own_column(), scales);
      load_shared(notes.bias + g * kOutputGroup + own_column(), bias);
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const float value = fmaf(sums[b][sum_index(h, g, i)], scales[i], bias[i]);
        squares = fmaf(value, value, squares);
      }
    }
    const float scale = rsqrtf(fmaf(lane_sum<4>(squares), 1.0F / Shape::kColumns, epsilon));
    if (threadIdx.x % 4 == 0) notes.rows[row].scale = scale;
    __syncwarp();  // Or the constants would stay in registers for the next row.
  }
}

// A thread's share of one square: two rows, and in each of them 8 columns of both groups of 32.
template <typename T, typename Shape>
class Square {
 public:
  __device__ Square(const TileNotes<Shape>& notes, int first_row) : notes_(notes), first_row_(first_row) {}

  // Starts on a square, with its bias. With `scaled`, sums of halves are first divided by the input row's
  // deviation.
  template <int kIndex>
  __device__ void take(const TileSums<Shape>& sums, bool scaled) {
    row_ = first_row_ + kIndex % Shape::kSquaresDown * kSquare + own_row();
    column_ = kIndex / Shape::kSquaresDown * kSquare + own_column();
    const float* from = sums[kIndex % Shape::kSquaresDown] + kIndex / Shape::kSquaresDown * (kSquare / 2);
    const auto scale = [&](int row) { return scaled ? notes_.rows[row].scale : 1; };
    const float scales[] = {scale(row_), scale(row_ + 8)};
#pragma unroll
    for (int g = 0; g < 2; ++g)
      add_bias(notes_, from + sum_index(0, g, 0), scales, column_ + g * kOutputGroup, v_[0][g], v_[1][g]);
  }

  // Registers cannot be indexed, so each square has a branch.
  template <int kFirst>
  __device__ void take(int index, const TileSums<Shape>& sums, bool scaled) {
    if constexpr (kFirst + 1 < Shape::kSquares) {
      if (index != kFirst) return take<kFirst + 1>(index, sums, scaled);
    }
    if constexpr (kFirst < Shape::kSquares) take<kFirst>(sums, scaled);
  }

  __device__ void apply(Activation activation) {
    activate(activation, [&](auto function) {
#pragma unroll
      for (int i = 0; i < 4 * kVector; ++i) at(i / 16, i % 16) = function(at(i / 16, i % 16));
    });
  }

  // The two groups are gates and their values, and make half as many columns.
  __device__ void store_gated(Activation activation, const Matrix& out) {
    activate(activation, [&](auto function) {
#pragma unroll
      for (int i = 0; i < 2 * kVector; ++i)
        at(i / kVector, i % kVector) = function(at(i / kVector, i % kVector));
    });
#pragma unroll
    for (int h = 0; h < 2; ++h) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) v_[h][0][i] *= v_[h][1][i];
      store_vector(out, h, 0, first_pair());
    }
  }

  // The two groups are the x and y of pairs, which belong half a head apart.
  __device__ void store_rotated(const RotaryArgs& rotary, const Matrix& out) {
    if (notes_.origin.column + column_ - own_column() < rotary.turned_columns) {
      if (rotary.normed) {
        for_each_vector(notes_.gain, [&](int h, int g, const float (&gain)[kVector]) {
          const float scale = Shape::kTakesBytes ? notes_.rows[row_ + 8 * h].scale : 1;
#pragma unroll
          for (int i = 0; i < kVector; ++i) v_[h][g][i] *= gain[i] * scale;
        });
      }
      for_each_vector(notes_.turns, [&](int h, int g, const float (&turns)[kVector]) {
        const float place = notes_.places[row_ + 8 * h];
#pragma unroll
        for (int i = 0; i < kVector && g == 0; ++i) rotate(v_[h][0][i], v_[h][1][i], place, turns[i]);
      });
    }
    const unsigned half = rotary.head_size / 2;
    const int column = first_pair() + first_pair() / half * half;
#pragma unroll
    for (int i = 0; i < 4; ++i) store_vector(out, i / 2, i % 2, column + i % 2 * half);
  }

  // `residual(h, g)` is the thread's vector in its row h and group g.
  template <typename Residual>
  __device__ void add_residual(const Residual& residual) {
    const Standardizer norms[] = {notes_.rows[row_], notes_.rows[row_ + 8]};
    for_each_vector(notes_.gain, [&](int h, int g, const float (&gain)[kVector]) {
      float x[kVector];
      unpack<T>(residual(h, g), x);
#pragma unroll
      for (int i = 0; i < kVector; ++i)
        v_[h][g][i] = fmaf(fmaf(x[i], norms[h].scale, norms[h].shift), gain[i], v_[h][g][i]);
    });
  }

  template <typename Args>
  __device__ void store(const Args& args) const {
    const Matrix& out = args.out;
    const int column = notes_.origin.column + column_;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      uint4* to = vector_at(out, Shape::out_row(args, notes_.origin.row + row_ + 8 * h), column);
#pragma unroll
      for (int g = 0; g < 2; ++g) {
        store_if(row_ + 8 * h < notes_.live_rows && column + g * kOutputGroup < out.columns,
                 to + g * (kOutputGroup / kVector), pack<T>(v_[h][g]));
      }
    }
  }

  __device__ void store_moments(float2* moments, unsigned columns) {
    static_assert(kMomentColumns == kSquare);
    float2 parts[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float totals[2] = {};  // Two chains, to halve their latency.
#pragma unroll
      for (int i = 0; i < 2 * kVector; ++i) totals[i % 2] = i < 2 ? at(h, i) : totals[i % 2] + at(h, i);
      const float mean = __fmul_rn(lane_sum<4>(totals[0] + totals[1]), 1.0F / kMomentColumns);
      float squares[2] = {};
#pragma unroll
      for (int i = 0; i < 2 * kVector; ++i)
        squares[i % 2] = fmaf(at(h, i) - mean, at(h, i) - mean, squares[i % 2]);
      parts[h] = {mean, lane_sum<4>(squares[0] + squares[1])};
    }
    // Of the four threads that share these rows, two store one each.
    const int h = threadIdx.x % 4;
    const unsigned column = notes_.origin.column + column_;
    if (h < 2 && row_ + 8 * h < notes_.live_rows && column < columns) {
      moments[moment_index(notes_.origin.row + row_ + 8 * h, column / kMomentColumns,
                           columns / kMomentColumns)] = h == 0 ? parts[0] : parts[1];
    }
  }

 private:
  __device__ float& at(int h, int i) { return v_[h][i / kVector][i % kVector]; }

  __device__ int first_pair() const { return (notes_.origin.column + column_ + own_column()) / 2; }

  __device__ void store_vector(const Matrix& out, int h, int g, int column) const {
    store_if(row_ + 8 * h < notes_.live_rows && column < out.columns,
             vector_at(out, notes_.origin.row + row_ + 8 * h, column), pack<T>(v_[h][g]));
  }

  template <typename Body>
  __device__ void for_each_vector(const float* by_column, Body body) {
#pragma unroll
    for (int g = 0; g < 2; ++g) {
      float values[kVector];
      load_shared(by_column + column_ + g * kOutputGroup, values);
      body(0, g, values);
      body(1, g, values);
    }
  }

  const TileNotes<Shape>& notes_;
  int first_row_;     // Of the warpgroup.
  int row_, column_;  // Of the first value, in the tile.
  float v_[2][2][kVector];
};

// `borrow(index)` waits for that square of the residual, and `give_back(index)` frees it. The loop stays
// rolled: unrolled, it spends most of its time fetching code.
template <typename T, typename Args, typename Shape, typename Borrow, typename GiveBack>
__device__ __forceinline__ void finish_as_halves(const Args& args, const TileSums<Shape>& sums,
                                                 TileNotes<Shape>& notes, int first_row, Borrow borrow,
                                                 GiveBack give_back) {
  const bool has_residual = Shape::kFinish == Finish::kPlain && args.residual.data != nullptr;
  if constexpr (Shape::kFinish == Finish::kRotary && takes_normed_head(Shape::kColumns)) {
    if (args.rotary.normed && notes.origin.column < args.rotary.turned_columns) {
      if constexpr (Shape::kTakesBytes) {
        measure_heads(sums, notes, args.rotary.epsilon);
      } else {
        scale_heads(sums, notes, args.rotary.epsilon);
      }
    }
  }
  Square<T, Shape> square(notes, first_row);
  square.template take<0>(sums, !has_residual);
#pragma unroll 1
  for (int index = 0;;) {
    if constexpr (Shape::kFinish == Finish::kGated) {
      square.store_gated(args.activation, args.out);
    } else if constexpr (Shape::kFinish == Finish::kRotary) {
      square.store_rotated(args.rotary, args.out);
    } else {
      square.apply(args.activation);
      if (has_residual) square.add_residual(borrow(index));
      square.store(args);
      // Only now have the residual's loads surely ended. Behind a queue of stores, an arrival and the copy
      // that it starts can overtake them.
      if (has_residual) give_back(index);
      if (args.out_moments != nullptr) square.store_moments(args.out_moments, args.out.columns);
    }
    if (++index == Shape::kSquares) break;
    square.template take<1>(index, sums, !has_residual);
  }
}

}  // namespace fuseline::gpu
