// Tiles in LDS, and their way there. These GPUs copy through registers, so a block fetches its next tile,
// works on the last, and only then stores.
#pragma once

#include "kernels/hip/fragment.cuh"

namespace fuseline::gpu::amd {

// Rows in global memory, each of which starts on a vector.
struct Source {
  const uint16_t* data;
  int stride;  // A place in a tile must fit 32 bits.
  int rows, columns;

  __device__ Source from(int row, int column = 0) const {
    return {data + int64_t{row} * stride + column, stride, rows - row, columns - column};
  }

  // Zeros for a vector that starts outside, so that no NaN comes in from there.
  __device__ Words vector(int row, int column) const {
    return row < rows && column < columns ? load_words(data + static_cast<unsigned>(row * stride + column))
                                          : Words{};
  }
};

template <int kRows, int kColumns>
struct Tile {
  static constexpr int kStride = kColumns + kVector;  // Neighbouring rows then start in different banks.

  __device__ uint16_t* at(int row, int column) { return elements + row * kStride + column; }
  __device__ Left left(int row, int column) { return Left::load(at(row, column), kStride); }
  __device__ Right right(int row, int column) { return Right::load(at(row, column), kStride); }

  alignas(kVectorBytes) uint16_t elements[kRows * kStride];
};

// Calls `body(i, index)` for the thread's share of kCount things.
template <int kCount, int kThreads, typename Body>
__device__ __forceinline__ void for_own(Body body) {
  const unsigned thread = pinned<unsigned>(threadIdx.x) % kThreads;
#pragma unroll
  for (int i = 0; i < ceil_div(kCount, kThreads); ++i) {
    const unsigned index = i * kThreads + thread;
    if ((i + 1) * kThreads <= kCount || index < kCount) body(i, index);
  }
}

// A thread's share of a tile on its way.
template <int kRows, int kColumns, int kThreads>
class Fetch {
 public:
  // `vector(row, column)` reads it.
  template <typename Read>
  __device__ explicit Fetch(Read vector) {
    for_own<kCount, kThreads>(
        [&](int i, unsigned index) { held_[i] = vector(index / kAcross, index % kAcross * kVector); });
  }

  __device__ void store(Tile<kRows, kColumns>& tile) const {
    for_own<kCount, kThreads>([&](int i, unsigned index) {
      *reinterpret_cast<Words*>(tile.at(index / kAcross, index % kAcross * kVector)) = held_[i];
    });
  }

 private:
  static constexpr int kAcross = kColumns / kVector;
  static constexpr int kCount = kRows * kAcross;

  Words held_[ceil_div(kCount, kThreads)];
};

// The same for a tile that is stored transposed. A thread takes two rows, to store whole words.
template <int kRows, int kColumns, int kThreads>
class TransposingFetch {
 public:
  template <typename Read>
  __device__ explicit TransposingFetch(Read vector) {
    for_own<kCount, kThreads>([&](int i, unsigned index) {
      even_[i] = vector(index % kPairs * 2, index / kPairs * kVector);
      odd_[i] = vector(index % kPairs * 2 + 1, index / kPairs * kVector);
    });
  }

  __device__ void store(Tile<kColumns, kRows>& tile) const {
    for_own<kCount, kThreads>([&](int i, unsigned index) {
#pragma unroll
      for (int c = 0; c < kVector; ++c) {
        const uint32_t even = even_[i][c / 2], odd = odd_[i][c / 2];
        *reinterpret_cast<uint32_t*>(tile.at(index / kPairs * kVector + c, index % kPairs * 2)) =
            c % 2 == 0 ? (even & 0xffff) | odd << 16 : even >> 16 | (odd & 0xffff0000);
      }
    });
  }

 private:
  static constexpr int kPairs = kRows / 2;
  static constexpr int kCount = kPairs * kColumns / kVector;

  Words even_[ceil_div(kCount, kThreads)], odd_[ceil_div(kCount, kThreads)];
};

}  // namespace fuseline::gpu::amd
