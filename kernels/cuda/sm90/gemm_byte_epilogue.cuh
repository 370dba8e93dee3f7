// The epilogue of a GEMM whose result is the input of an 8-bit product.
#pragma once

#include "kernels/cuda/sm90/gemm_epilogue.cuh"
#include "kernels/gpu/bytes.cuh"

namespace fuseline::gpu::sm90 {

// A thread's share of the columns that have one scale: two rows, and in each 8 columns of every group of 32.
template <typename Shape>
class ScaleBlock {
 public:
  static constexpr int kGroups = kScaleBlock / kOutputGroup;
  static constexpr int kGroupsASquare = Shape::kGated ? 1 : 2;
  static constexpr int kSquares = kGroups / kGroupsASquare;
  static_assert(Shape::kSquaresDown == 1 && Shape::kSquares % kSquares == 0);

  __device__ explicit ScaleBlock(const TileNotes<Shape>& notes) : notes_(notes) {}

  // Smooths the results of the tile's square number `index`, which is this block's number kPart.
  template <int kPart>
  __device__ void take(const float (&values)[2][2][kVector], int index) {
#pragma unroll
    for (int g = 0; g < kGroupsASquare; ++g) {
      const int column = (index * kGroupsASquare + g) * kOutputGroup + own_column();
      float factors[kVector], offsets[kVector];
      load_shared(notes_.factors + column, factors);
      load_shared(notes_.offsets + column, offsets);
#pragma unroll
      for (int i = 0; i < 2 * kVector; ++i) {
        u_[i / kVector][kPart * kGroupsASquare + g][i % kVector] =
            fmaf(values[i / kVector][g][i % kVector], factors[i % kVector], offsets[i % kVector]);
      }
    }
  }

  // Any square but the block's last. Registers cannot be indexed, so each has a branch.
  template <int kPart = 0>
  __device__ void hold(const float (&values)[2][2][kVector], int index) {
    if constexpr (kPart + 2 < kSquares) {
      if (index % kSquares != kPart) return hold<kPart + 1>(values, index);
    }
    take<kPart>(values, index);
  }

  // As the tile's block number `block`.
  __device__ void store(const ByteRows& to, int block) const {
    const unsigned first = notes_.origin.column / (Shape::kGated ? 2 : 1) + block * kScaleBlock;
    float inverses[2] = {1, 1};
    if (to.kind == Scales::kBlock) measure(to, first, inverses);
    with_byte_type(to.type, [&](auto type) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        uint8_t* at = bytes_at(to.bytes, notes_.origin.row + own_row() + 8 * h, first + own_column());
#pragma unroll
        for (int g = 0; g < kGroups; ++g) {
          store_if(own_row() + 8 * h < notes_.live_rows &&
                       first + own_column() + g * kOutputGroup < to.bytes.columns,
                   reinterpret_cast<uint2*>(at + g * kOutputGroup),
                   pack_bytes<type.value>(u_[h][g], inverses[h]));
        }
      }
    });
  }

 private:
  // Columns past the matrix's end hold 0, as their constants do.
  __device__ void measure(const ByteRows& to, unsigned first, float (&inverses)[2]) const {
    constexpr float kTop = top_of(ByteType::kInt8);
    float peaks[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float chains[2] = {kLeastPeak, kLeastPeak};
#pragma unroll
      for (int g = 0; g < kGroups; ++g) chains[g % 2] = peak_of(chains[g % 2], u_[h][g]);
      peaks[h] = lane_peak<4>(peak_of(chains[0], chains[1]));
      inverses[h] = __fdividef(kTop, peaks[h]);
    }
    // Of the four threads that share these rows, two store one each.
    const int h = threadIdx.x % 4;
    const int row = own_row() + 8 * h;
    if (h < 2 && row < notes_.live_rows && first < to.bytes.columns) {
      const unsigned groups = ceil_div<unsigned>(to.bytes.columns, kScaleBlock);
      to.scales[scale_index(notes_.origin.row + row, first / kScaleBlock, groups)] =
          (h == 0 ? peaks[0] : peaks[1]) * (1 / kTop);
    }
  }

  const TileNotes<Shape>& notes_;
  float u_[2][kGroups][kVector];
};

template <typename T, typename Shape>
__device__ __forceinline__ void finish_as_bytes(const GemmArgs& args, const TileSums<Shape>& sums,
                                                const TileNotes<Shape>& notes) {
  using Block = ScaleBlock<Shape>;
  Square<T, Shape> square(notes);
  Block block(notes);
  square.template take<0>(sums, true);
#pragma unroll 1
  for (int index = 0;;) {
    Shape::kGated ? square.gate(args.activation) : square.apply(args.activation);
    if (index % Block::kSquares < Block::kSquares - 1) {
      block.hold(square.values(), index);
    } else {
      block.template take<Block::kSquares - 1>(square.values(), index);
      block.store(args.out_bytes, index / Block::kSquares);
    }
    if (++index == Shape::kSquares) break;
    square.template take<1>(index, sums, true);
  }
}

}  // namespace fuseline::gpu::sm90
