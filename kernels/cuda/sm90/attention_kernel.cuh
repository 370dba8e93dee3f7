// Persistent blocks. One thread loads queries, keys and values ahead through TMA, across the ends of tiles.
// With two or four warpgroups on a multiprocessor, one's softmax runs under another's products.
//
// A `Walk` knows the op. It numbers the items, each a tile and one or two of its heads, says which a block
// takes next, and loads, masks and stores them.
#pragma once

#include <algorithm>

#include "kernels/cuda/sm90/attention_overlapped.cuh"

namespace fuseline::gpu::sm90 {

struct AttentionMaps {
  CUtensorMap q, k, v;
};

template <typename Walk>
__device__ __forceinline__ void feed(const AttentionMaps& maps, const Walk& walk, uint8_t* memory,
                                     Ring queries, Ring keys, bool backwards) {
  using Shape = typename Walk::Shape;
  const uint32_t shared = shared_address(memory);
  const unsigned count = walk.count();
  // Of a ragged list the longest go first, so that no multiprocessor ends on one of them alone.
  if (count > gridDim.x && walk.is_ragged()) backwards = true;
  const auto item_at = [&](unsigned place) {
    return place < count ? walk.item(backwards ? count - 1 - place : place) : Item{};
  };
  unsigned place = blockIdx.x;
  Item item = item_at(place);
  wait_for_previous_kernel();
  for (;; queries.advance(), place = walk.place_after(place), item = item_at(place)) {
    const auto [tile, head] = item;
    const int key_head = walk.key_head(head);

    queries.wait_until_empty();
    reinterpret_cast<Item*>(memory + Shape::kItemsAt)[queries.stage] = item;
    if (tile.queries == 0) return queries.full().arrive();
    queries.full().arrive_expecting(Shape::kQueryBytes);
    walk.template load<true>(shared + queries.stage * Shape::kQueryBytes, maps.q, head, tile.first_query,
                             tile.queries, queries.full());
    for (int key = 0; key < tile.keys; key += Shape::kKeys) {
      const int rows = min(tile.keys - key, Shape::kKeys);
      const auto fill_stage = [&](const auto&... from) {
        uint32_t to = shared + Shape::kKeysAt + keys.stage * Shape::kStageBytes;
        keys.wait_until_empty();
        keys.full().arrive_expecting(Shape::kStageBytes);
        ((walk.template load<false>(to, from, key_head, tile.first_key + key, rows, keys.full()),
          to += Shape::kKeyBytes),
         ...);
        keys.advance();
      };
      if constexpr (Shape::kOverlapped) {
        fill_stage(maps.k);
        fill_stage(maps.v);
      } else {
        fill_stage(maps.k, maps.v);
      }
    }
  }
}

template <typename T, typename Walk>
__device__ __forceinline__ void attend(const Walk& walk, const uint8_t* memory, Ring queries, Ring keys,
                                       int warp) {
  using Shape = typename Walk::Shape;
  constexpr bool kTwoHeads = Shape::kTwoHeads;
  constexpr int kPanelColumns = Shape::kHeadSize / Shape::kPanels;
  const uint32_t shared = shared_address(memory);
  const int warpgroup = warp / 4;
  const int group_row = kTwoHeads ? 0 : 64 * warpgroup;
  const int warp_row = group_row + warp % 4 * 16;
  const float scale = walk.scale();
  const auto release = [](Barrier empty) {
    if (elect()) empty.arrive();
  };

  // Its writes follow loads that the feeding thread starts only after the previous kernel has ended.
  for (;; queries.advance()) {
    queries.wait_until_full();
    const Item work = reinterpret_cast<const Item*>(memory + Shape::kItemsAt)[queries.stage];
    const int head = uniform(work.first_head) + (kTwoHeads ? warpgroup : 0);
    const int key_count = uniform(work.tile.keys);
    const int query_count = uniform(work.tile.queries);
    const int first_query = uniform(work.tile.first_query);
    if (query_count == 0) return;
    if (group_row >= query_count || !walk.has_head(head)) {
      for (int key = 0; key < key_count; key += kKeysABlock, keys.advance()) {
        keys.wait_until_full();
        release(keys.empty());
      }
      queries.empty().arrive();
      continue;
    }

    const Operand q = Operand::at(shared + queries.stage * Shape::kQueryBytes)
                          .plus(warpgroup * (kTwoHeads ? 2 * Shape::kHeadSize : 64 * kTileRowBytes));
    const int head_bytes =
        kTwoHeads ? (walk.key_head(head) - walk.key_head(head - warpgroup)) * 2 * Shape::kHeadSize : 0;
    const int end_distance =
        key_count +
        (!Shape::kDistances || walk.one_query() ? 0 : uniform(work.tile.first_key) - first_query - group_row);
    const Range rows = Range{first_query, query_count}.from(warp_row);
    RunningSoftmax<T> softmax;
    float out[Shape::kPanels][kPanelColumns / 2] = {};
    for (int left = key_count; left > 0; left -= kKeysABlock, keys.advance()) {
      const Operand k = Operand::at(shared + Shape::kKeysAt + keys.stage * Shape::kStageBytes + head_bytes);
      const int distance = end_distance - left;
      keys.wait_until_full();
      if (Shape::kDistances &&
          (distance + kKeysABlock <= -walk.window().before || distance - 64 >= walk.window().after)) {
        release(keys.empty());
        continue;
      }
      float scores[kKeysABlock / 2];
      start_row_products<T, Shape::kHeadSize, Shape::kQueries>(scores, q, k);
      wait_for_products<0>();
      pin(scores);

      if constexpr (Shape::kDistances)
        walk.template mask<T>(scores, head, distance, rows, {first_query + group_row + distance, left});
      uint32_t weights[kKeySteps][4];
      if (left >= kKeysABlock) {
        softmax.template update<false>(scores, left, scale, weights, out);
      } else {
        softmax.template update<true>(scores, left, scale, weights, out);
      }

      start_weighted_rows<T>(out, weights, k.plus(Shape::kKeyBytes));
      wait_for_products<0>();
      pin(out);
      release(keys.empty());
    }
    queries.empty().arrive();
    walk.store(out, softmax, rows, head, 0);
    if (walk.one_item_a_block()) return;  // Sooner than by the empty item, and the next kernel is waiting.
  }
}

template <typename T, typename Walk, typename Shape = typename Walk::Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocksAtOnce)
    attention_kernel(const __grid_constant__ AttentionMaps maps,
                     const __grid_constant__ typename Walk::Args args, const bool backwards) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const Ring queries = {shared_address(memory) + Shape::kBarriersAt, Shape::kQueryStages};
  const Ring keys = {queries.barriers + Shape::kQueryStages * Ring::kBytesAStage, Shape::kKeyStages};
  const int warp = uniform(threadIdx.x / kLanes);

  let_next_kernel_start();
  const Walk walk = {args};
  if (warp == 0) {
    queries.init(1, kAttendingWarps * kLanes);  // Each lane has read the item.
    keys.init(1, kAttendingWarps);
  } else if (warp == 1 && elect()) {
    prefetch_map(maps.q);
    prefetch_map(maps.k);
    prefetch_map(maps.v);
  }
  __syncthreads();

  if (warp < kAttendingWarps) {
    if constexpr (Shape::kLendsRegisters) grow_registers<232>();
    if constexpr (Shape::kOverlapped) {
      attend_overlapped<T>(walk, memory, queries, keys, warp);
    } else {
      attend<T>(walk, memory, queries, keys, warp);
    }
  } else {
    if constexpr (Shape::kLendsRegisters) shrink_registers<40>();
    if (warp == kAttendingWarps && elect()) feed(maps, walk, memory, queries, keys, backwards);
  }
}

template <typename Walk>
void run_attention(const Launch& launch, const AttentionMaps& maps, const typename Walk::Args& args,
                   int64_t items) {
  using Shape = typename Walk::Shape;
  const Grid grid = {
      static_cast<int>(std::min<int64_t>(items, Shape::kBlocksAtOnce * launch.multiprocessors)),
      Shape::kThreads, Shape::kSharedBytes};
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, grid, attention_kernel<T, Walk>, maps, args, launch.backwards);
  });
}

}  // namespace fuseline::gpu::sm90
