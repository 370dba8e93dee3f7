// The parts of this path's attention kernels: heads in shared memory, and a warp's products with them.
#pragma once

#include "kernels/cuda/common/attention_store.cuh"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/sm80/panel.cuh"

namespace fuseline::gpu::sm80 {

// A smaller head is filled to `kWidth` with zeros as it is loaded.
template <int kWidth>
struct AttentionShape {
  static constexpr int kHeadSize = kWidth;
  static constexpr int kThreads = kWarpgroup;
  static constexpr int kQueries = queries_a_tile(Path::kSm80, kHeadSize);
  static constexpr int kWarpQueries = kQueries / 4;
  static constexpr int kDown = kWarpQueries / 16;  // Fragments of a warp.
  static constexpr int kBlocksAtOnce = kHeadSize <= 64 ? 3 : 2;

  static constexpr int kRowBytes = kHeadSize == 32 ? 64 : 128;
  static constexpr int kSlots = kHeadSize <= 64 ? 4 : 2;
  static constexpr int kSlotsAt = 2 * kHeadSize * kQueries;
  static constexpr int kSlotBytes = 2 * kHeadSize * kKeysABlock;
  static constexpr int kSharedBytes = kSlotsAt + kSlots * kSlotBytes;
  static_assert(kSharedBytes <= kMostSharedBytes);

  // From a lane's address in a head of kRows to that of the fragment at a row and column.
  template <int kRows>
  __device__ static uint32_t move(uint32_t address, int row, int column) {
    return Panel<kRowBytes>::move(address, 2 * column / kRowBytes * kRows + row,
                                  2 * column % kRowBytes / kProductBytes);
  }
};

// One head of some rows. Rows past their end read as zeros, so that one input's NaN cannot reach another.
template <typename Shape, int kRows>
class HeadCopier {
 public:
  __device__ HeadCopier(const Matrix& matrix, int first_row, int rows, int head, int head_size)
      : panels_(matrix, first_row, head * head_size, rows, 2 * head_size) {}

  __device__ void copy(uint32_t to, int row, int column = 0) const {
#pragma unroll
    for (int byte = 0; byte < 2 * Shape::kHeadSize; byte += Shape::kRowBytes)
      panels_.copy(to + byte * kRows, row, 2 * column + byte);
  }

 private:
  PanelCopier<Shape::kRowBytes, kRows, Shape::kThreads> panels_;
};

// Even turns hold a block's keys, and odd ones its values.
template <typename Shape>
class KeyRing {
 public:
  __device__ KeyRing(const Matrix& k, const Matrix& v, const AttentionTile& tile, int head, int head_size,
                     uint32_t slots)
      : k_(k, tile.first_key, tile.keys, head, head_size),
        v_(v, tile.first_key, tile.keys, head, head_size),
        keys_(tile.keys),
        slots_(slots) {
#pragma unroll
    for (int turn = 0; turn < kAhead; ++turn) start(turn / 2 * kKeysABlock, turn % 2);
  }

  // The whole block calls it for each turn in order. The turn before is then overwritten.
  __device__ uint32_t take(int key, int odd) const {
    wait_for_copies<kAhead - 1>();
    sync_warps();
    start(key + (odd + kAhead) / 2 * kKeysABlock, (odd + kAhead) % 2);
    return slot(key, odd);
  }

 private:
  static constexpr int kAhead = Shape::kSlots - 1;

  __device__ uint32_t slot(unsigned key, int odd) const {
    return slots_ + (key / kKeysABlock * 2 % Shape::kSlots + odd) * Shape::kSlotBytes;
  }
  __device__ void start(int key, int odd) const {
    if (key < keys_) (odd != 0 ? v_ : k_).copy(slot(key, odd), key);
    commit_copies();
  }

  HeadCopier<Shape, kKeysABlock> k_, v_;
  int keys_;
  uint32_t slots_;
};

// A warp's queries, and what it has summed for them. With kPartial, only a block's first `keys` count.
template <typename T, typename Shape>
class Queries {
  using Rows = Panel<Shape::kRowBytes>;
  static constexpr int kDown = Shape::kDown;

 public:
  // `adjust` may change the products, which `scale` then turns into exponents of 2.
  template <bool kPartial, typename Adjust>
  __device__ void weigh(uint32_t q, uint32_t k, int keys, float scale, Adjust adjust) {
    float scores[kDown][kKeysABlock / 2] = {};
#pragma unroll
    for (int column = 0; column < Shape::kHeadSize; column += 16) {
      Fragment queries[kDown];
#pragma unroll
      for (int b = 0; b < kDown; ++b)
        load_fragment(queries[b],
                      Shape::template move<Shape::kQueries>(q + Rows::down_first(), 16 * b, column));
#pragma unroll
      for (int key = 0; key < kKeysABlock; key += kKeysAStep) {
        Fragment block;
        load_fragment(block, Shape::template move<kKeysABlock>(k + Rows::across_first(), key, column));
#pragma unroll
        for (int b = 0; b < kDown; ++b) multiply<T>(scores[b] + key / 2, queries[b], block);
      }
    }
    adjust(scores);
#pragma unroll
    for (int b = 0; b < kDown; ++b)
      softmax_[b].template update<kPartial>(scores[b], keys, scale, weights_[b], out_[b]);
  }

  template <bool kPartial>
  __device__ void add_values(uint32_t v, int keys) {
#pragma unroll
    for (int step = 0; step < kKeySteps; ++step) {
      if (kPartial && step > 0 && step * kKeysAStep >= keys) break;
#pragma unroll
      for (int column = 0; column < Shape::kHeadSize; column += 16) {
        Fragment values;
        load_fragment<true>(
            values, Shape::template move<kKeysABlock>(v + Rows::down_first(), step * kKeysAStep, column));
#pragma unroll
        for (int b = 0; b < kDown; ++b) multiply<T>(out_[b][0] + column / 2, weights_[b][step], values);
      }
    }
  }

  // Calls `body(row, sums, softmax)` for each 16 rows.
  template <typename Body>
  __device__ void finish(Body body) const {
#pragma unroll
    for (int b = 0; b < kDown; ++b) body(16 * b, out_[b], softmax_[b]);
  }

 private:
  RunningSoftmax<T> softmax_[kDown];
  Fragment weights_[kDown][kKeySteps];
  float out_[kDown][1][Shape::kHeadSize / 2] = {};
};

// Adds the products of a warp's 16 rows, in a head of kRows, with each row of a block.
template <typename T, typename Shape, int kRows, int kSums>
__device__ __forceinline__ void add_row_products(float (&sums)[kSums], uint32_t own, uint32_t block) {
  using Rows = Panel<Shape::kRowBytes>;
#pragma unroll
  for (int column = 0; column < Shape::kHeadSize; column += 16) {
    Fragment left, right;
    load_fragment(left, Shape::template move<kRows>(own + Rows::down_first(), 0, column));
#pragma unroll
    for (int row = 0; row < 2 * kSums; row += 16) {
      load_fragment(right, Shape::template move<2 * kSums>(block + Rows::across_first(), row, column));
      multiply<T>(sums + row / 2, left, right);
    }
  }
}

// Adds a block's rows, 16 to each fragment of weights.
template <typename T, typename Shape, int kSteps>
__device__ __forceinline__ void add_weighted_rows(float (&sums)[Shape::kHeadSize / 2],
                                                  const Fragment (&weights)[kSteps], uint32_t block) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
#pragma unroll
    for (int column = 0; column < Shape::kHeadSize; column += 16) {
      Fragment rows;
      load_fragment<true>(rows, Shape::template move<16 * kSteps>(
                                    block + Panel<Shape::kRowBytes>::down_first(), 16 * step, column));
      multiply<T>(sums + column / 2, weights[step], rows);
    }
  }
}

}  // namespace fuseline::gpu::sm80
