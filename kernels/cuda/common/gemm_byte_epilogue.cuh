// The epilogue of a GEMM whose result is the input of an 8-bit product.
#pragma once

#include "kernels/cuda/common/gemm_epilogue.cuh"
#include "kernels/gpu/bytes.cuh"

namespace fuseline::gpu {

// A row of squares, whose results are one block wide, so that they can share a scale. A thread has two rows
// of them, and in each 8 columns of every group of 32.
template <typename Shape>
class ScaleBlock {
 public:
  __device__ ScaleBlock(const TileNotes<Shape>& notes, int first_row)
      : notes_(notes), row_(first_row + own_row()) {}

  __device__ void take(const float (&sums)[Shape::kColumns / 2], Activation activation) {
    const float scales[] = {notes_.rows[row_].scale, notes_.rows[row_ + 8].scale};
    const auto products = [&](int group, float (&to)[2][kVector]) {
      add_bias(notes_, sums + sum_index(0, group, 0), scales, group * kOutputGroup + own_column(), to[0],
               to[1]);
    };
#pragma unroll
    for (int g = 0; g < kGroups; ++g) products(Shape::kGated ? 2 * g : g, u_[g]);
    activate(activation, [&](auto function) {
#pragma unroll
      for (int i = 0; i < 2 * kGroups * kVector; ++i)
        u_[i / 16][i / 8 % 2][i % 8] = function(u_[i / 16][i / 8 % 2][i % 8]);
    });
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      if constexpr (Shape::kGated) {
        float values[2][kVector];
        products(2 * g + 1, values);
#pragma unroll
        for (int i = 0; i < 2 * kVector; ++i)
          u_[g][i / kVector][i % kVector] *= values[i / kVector][i % kVector];
      }
      float factors[kVector], offsets[kVector];
      load_shared(notes_.factors + g * kOutputGroup + own_column(), factors);
      load_shared(notes_.offsets + g * kOutputGroup + own_column(), offsets);
      smooth(u_[g][0], factors, offsets);
      smooth(u_[g][1], factors, offsets);
    }
  }

  __device__ void store(const ByteRows& to) const {
    const unsigned first = notes_.origin.column / (Shape::kGated ? 2 : 1);
    if (to.type == ByteType::kFp8) return store_as<ByteType::kFp8>(to.bytes, first, {1, 1});
    float inverses[2] = {1, 1};
    if (to.kind == Scales::kBlock) measure(to, first, inverses);
    store_as<ByteType::kInt8>(to.bytes, first, inverses);
  }

 private:
  static constexpr int kGroups = kScaleBlock / kOutputGroup;
  static_assert(Shape::kColumns == (Shape::kGated ? 2 : 1) * kScaleBlock);

  // Columns past the matrix's end hold 0, as their constants do.
  __device__ void measure(const ByteRows& to, unsigned first, float (&inverses)[2]) const {
    constexpr float kTop = top_of(ByteType::kInt8);
    float peaks[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float chains[2] = {kLeastPeak, kLeastPeak};
#pragma unroll
      for (int g = 0; g < kGroups; ++g) chains[g % 2] = peak_of(chains[g % 2], u_[g][h]);
      peaks[h] = lane_peak<4>(peak_of(chains[0], chains[1]));
      inverses[h] = __fdividef(kTop, peaks[h]);
    }
    // Of the four threads that share these rows, two store one each.
    const int h = threadIdx.x % 4;
    if (h < 2 && row_ + 8 * h < notes_.live_rows) {
      const unsigned groups = ceil_div<unsigned>(to.bytes.columns, kScaleBlock);
      to.scales[scale_index(notes_.origin.row + row_ + 8 * h, first / kScaleBlock, groups)] =
          (h == 0 ? peaks[0] : peaks[1]) * (1 / kTop);
    }
  }

  template <ByteType kType>
  __device__ void store_as(const Matrix& to, int first, const float (&inverses)[2]) const {
    const int column = first + own_column();
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      uint8_t* at = bytes_at(to, notes_.origin.row + row_ + 8 * h, column);
      const int room = row_ + 8 * h < notes_.live_rows ? to.columns - column : 0;
#pragma unroll
      for (int g = 0; g < kGroups; ++g) {
        store_if(g * kOutputGroup < room, reinterpret_cast<uint2*>(at + g * kOutputGroup),
                 pack_bytes<kType>(u_[g][h], inverses[h]));
      }
    }
  }

  const TileNotes<Shape>& notes_;
  int row_;  // In the tile.
  float u_[kGroups][2][kVector];
};

}  // namespace fuseline::gpu
