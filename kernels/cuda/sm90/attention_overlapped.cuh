// Attention's main loop for wide heads in which every query sees every key. A warpgroup's softmax of one
// block runs under its own product with the values of the block before, and then under the other warpgroup's
// products.
#pragma once

#include "kernels/cuda/sm90/attention_layout.cuh"
#include "kernels/cuda/sm90/head_tiles.cuh"

namespace fuseline::gpu::sm90 {

// A warpgroup's 64 queries of one item.
template <typename T, typename Shape>
class OverlappedQueries {
  static constexpr int kKeys = Shape::kKeys;
  static constexpr int kOut = Shape::kHeadSize / (Shape::kHalved ? 4 : 2);
  static constexpr int kPanels = ceil_div(2 * kOut, kTileColumns);  // Of the result.

 public:
  __device__ void start_scores(Operand q, Operand k) {
    start_row_products<T, Shape::kHeadSize, Shape::kQueries>(scores_, q, k);
  }

  __device__ void start_values(Operand v) {
    begin_products();
#pragma unroll
    for (int i = 0; i < kKeys / kKeysAStep * kPanels; ++i) {
      const int step = i / kPanels, panel = i % kPanels;
      const Operand values = v.plus(panel * Shape::kKeyPanelBytes + step * kKeysAStep * kTileRowBytes);
      if (32 * (panel + 1) <= kOut) {
        multiply<T>(reinterpret_cast<float (&)[32]>(out_[0][32 * panel]), weights_[step], values);
      } else {
        multiply<T>(reinterpret_cast<float (&)[16]>(out_[0][32 * panel]), weights_[step], values);
      }
    }
    commit_products();
  }

  // Once the scores have come, of which the first `keys` count. It leaves alone what the values' product
  // uses.
  __device__ void weigh(int keys, float scale) {
    pin(scores_);
    if (keys < kKeys) mask_end(scores_, keys);
    moved_ = false;
    softmax_.template weigh<false>(
        scores_, kKeys, scale,
        [&](const float (&shrink)[2]) { moved_ = true, shrink_[0] = shrink[0], shrink_[1] = shrink[1]; },
        [&](int i, float low, float high) { scores_[2 * i] = low, scores_[2 * i + 1] = high; });
    pin(scores_);
  }

  // Once that product has ended.
  __device__ void take_weights() {
    pin(out_);
    if (moved_) {
#pragma unroll
      for (int i = 0; i < kOut; ++i) out_[0][i] *= shrink_[i / 2 % 2];
    }
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) weights_[i / 4][i % 4] = pack<T>(scores_[2 * i], scores_[2 * i + 1]);
    pin(out_);
  }

  template <typename Walk>
  __device__ void store(const Walk& walk, Range rows, int head, int first_column) {
    pin(out_);
    walk.store(out_, softmax_, rows, head, first_column);
  }

 private:
  RunningSoftmax<T> softmax_;
  float scores_[kKeys / 2];
  uint32_t weights_[kKeys / kKeysAStep][4];
  float out_[1][kOut] = {};
  float shrink_[2] = {};
  bool moved_ = false;
};

// The stages of `keys` hold keys and values in turn. A warpgroup with no live query works on zeros, since the
// two take turns to start their products.
template <typename T, typename Walk>
__device__ __forceinline__ void attend_overlapped(const Walk& walk, const uint8_t* memory, Ring queries,
                                                  Ring keys, int warp) {
  using Shape = typename Walk::Shape;
  constexpr int kThreads = kAttendingWarps * kLanes;
  const uint32_t shared = shared_address(memory);
  const int warpgroup = warp / 4;
  const int warp_row = 16 * (Shape::kHalved ? warp % 4 : warp);
  const int half = Shape::kHalved ? warpgroup : 0;
  const float scale = walk.scale();
  const auto full = [&](const Ring& ring) {
    ring.wait_until_full();
    return Operand::at(shared + Shape::kKeysAt + ring.stage * Shape::kStageBytes);
  };
  const auto release = [](Ring& ring) {
    if (elect()) ring.empty().arrive();
    ring.advance();
    ring.advance();
  };
  const auto take_turn = [&] { await_turn<kThreads>(1 + warpgroup); };
  const auto hand_over = [&] { give_turn<kThreads>(2 - warpgroup); };
  Ring values = keys.after(1);
  const auto own_values = [&] { return full(values).plus(half * (Shape::kKeyBytes / 2)); };

  if (warpgroup == 1) hand_over();
  for (;; queries.advance()) {
    queries.wait_until_full();
    const Item work = reinterpret_cast<const Item*>(memory + Shape::kItemsAt)[queries.stage];
    if (uniform(work.tile.queries) == 0) break;
    const int head = uniform(work.first_head), key_count = uniform(work.tile.keys);
    const Range rows = Range{uniform(work.tile.first_query), uniform(work.tile.queries)}.from(warp_row);
    const Operand q = Operand::at(shared + queries.stage * Shape::kQueryBytes)
                          .plus((warpgroup - half) * 64 * kTileRowBytes);

    OverlappedQueries<T, Shape> own;
    const Operand first = full(keys);
    take_turn();
    own.start_scores(q, first);
    hand_over();
    wait_for_products<0>();
    release(keys);
    own.weigh(key_count, scale);
    own.take_weights();
#pragma unroll 1
    for (int left = key_count - Shape::kKeys; left > 0; left -= Shape::kKeys) {
      const Operand k = full(keys), v = own_values();
      take_turn();
      own.start_scores(q, k);
      own.start_values(v);
      hand_over();
      wait_for_products<1>();
      release(keys);
      own.weigh(left, scale);
      // It returns at once, but as a loop it keeps ptxas from moving the next wait ahead of the softmax.
      values.wait_until_full();
      wait_for_products<0>();
      release(values);
      own.take_weights();
    }
    queries.empty().arrive();
    own.start_values(own_values());
    wait_for_products<0>();
    release(values);
    own.store(walk, rows, head, half * (Shape::kHeadSize / 2));
  }
  if (warpgroup == 0) take_turn();
}

}  // namespace fuseline::gpu::sm90
