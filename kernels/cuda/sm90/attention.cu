// Persistent blocks. One thread loads queries, keys and values ahead through TMA, across the ends of tiles.
// With two or four warpgroups on a multiprocessor, one's softmax runs under another's products.
#include <algorithm>
#include <numbers>

#include "kernels/cuda/common/attention_store.cuh"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/paths.h"
#include "kernels/cuda/sm90/attention_layout.cuh"
#include "kernels/cuda/sm90/attention_overlapped.cuh"
#include "kernels/cuda/sm90/wgmma.cuh"

namespace fuseline::gpu::sm90 {
namespace {

struct Maps {
  CUtensorMap q, k, v;
};

template <typename Shape, int kRows>
__device__ __forceinline__ void load_head(uint32_t to, const CUtensorMap& map, int head, int row, int count,
                                          Barrier full) {
  const int group = Shape::kTwoHeads ? 0 : head;
  const int column = Shape::kTwoHeads ? head * Shape::kHeadSize : 0;
#pragma unroll
  for (int panel = 0; panel < Shape::kPanels; ++panel)
    load_ragged_tile<kRows>(to + panel * kRows * kTileRowBytes, map, group, column + panel * kTileColumns,
                            row, count, full);
}

template <typename Shape>
__device__ __forceinline__ void feed(const Maps& maps, const ItemWalk<Shape>& walk, uint8_t* memory,
                                     Ring queries, Ring keys, bool backwards) {
  const uint32_t shared = shared_address(memory);
  const int count = walk.count();
  // Short sequences wait for memory and long ones for arithmetic, so a multiprocessor's two blocks start at
  // opposite ends of a ragged list.
  if (blockIdx.x >= gridDim.x / 2 && is_ragged(walk.args.tiles, walk.tiles)) backwards = !backwards;
  const auto item_at = [&](int index) {
    return index < count ? walk.item(backwards ? count - 1 - index : index) : Item{};
  };
  Item next = item_at(0);
  wait_for_previous_kernel();
  for (int index = 0; index < count; ++index, queries.advance()) {
    const auto [tile, head] = next;
    next = item_at(index + 1);
    const int key_head = walk.key_head(head);

    queries.wait_until_empty();
    reinterpret_cast<Item*>(memory + Shape::kItemsAt)[queries.stage] = {tile, head};
    queries.full().arrive_expecting(Shape::kQueryBytes);
    load_head<Shape, Shape::kQueries>(shared + queries.stage * Shape::kQueryBytes, maps.q, head,
                                      tile.first_query, tile.queries, queries.full());
    for (int key = 0; key < tile.keys; key += Shape::kKeys) {
      const int rows = min(tile.keys - key, Shape::kKeys);
      const auto fill_stage = [&](const auto&... from) {
        uint32_t to = shared + Shape::kKeysAt + keys.stage * Shape::kStageBytes;
        keys.wait_until_empty();
        keys.full().arrive_expecting(Shape::kStageBytes);
        ((load_head<Shape, Shape::kKeys>(to, from, key_head, tile.first_key + key, rows, keys.full()),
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

template <typename T, typename Shape>
__device__ __forceinline__ void attend(const ItemWalk<Shape>& walk, const uint8_t* memory, Ring queries,
                                       Ring keys, int warp, int head_size) {
  constexpr bool kTwoHeads = Shape::kTwoHeads;
  constexpr int kPanelColumns = Shape::kHeadSize / Shape::kPanels;
  const uint32_t shared = shared_address(memory);
  const AttentionArgs& args = walk.args;
  const int warpgroup = warp / 4;
  const int group_row = kTwoHeads ? 0 : 64 * warpgroup;
  const int warp_row = group_row + warp % 4 * 16;
  const float scale = args.scale * std::numbers::log2e_v<float>;
  const auto release = [](Barrier empty) {
    if (elect()) empty.arrive();
  };

  // Its writes follow loads that the feeding thread starts only after the previous kernel has ended.
  for (int items = walk.count(); items > 0; --items, queries.advance()) {
    queries.wait_until_full();
    const Item work = reinterpret_cast<const Item*>(memory + Shape::kItemsAt)[queries.stage];
    const int head = uniform(work.first_head) + (kTwoHeads ? warpgroup : 0);
    const int key_count = uniform(work.tile.keys);
    const int query_count = uniform(work.tile.queries);
    const int first_query = uniform(work.tile.first_query);
    if (group_row >= query_count || head >= args.heads) {
      for (int key = 0; key < key_count; key += kKeysABlock, keys.advance()) {
        keys.wait_until_full();
        release(keys.empty());
      }
      release(queries.empty());
      continue;
    }

    const Operand q = Operand::at(shared + queries.stage * Shape::kQueryBytes)
                          .plus(warpgroup * (kTwoHeads ? 2 * Shape::kHeadSize : 64 * kTileRowBytes));
    const int head_bytes =
        kTwoHeads ? (walk.key_head(head) - walk.key_head(head - warpgroup)) * 2 * Shape::kHeadSize : 0;
    const int end_distance =
        key_count +
        (!Shape::kDistances || args.one_query ? 0 : uniform(work.tile.first_key) - first_query - group_row);
    RunningSoftmax<T> softmax;
    float out[Shape::kPanels][kPanelColumns / 2] = {};
    for (int left = key_count; left > 0; left -= kKeysABlock, keys.advance()) {
      const Operand k = Operand::at(shared + Shape::kKeysAt + keys.stage * Shape::kStageBytes + head_bytes);
      const int distance = end_distance - left;
      keys.wait_until_full();
      if (Shape::kDistances &&
          (distance + kKeysABlock <= -args.window.before || distance - 64 >= args.window.after)) {
        release(keys.empty());
        continue;
      }
      float scores[kKeysABlock / 2];
      begin_products();
#pragma unroll
      for (int column = 0; column < Shape::kHeadSize; column += 16) {
        const int panel = column / kTileColumns, bytes = column % kTileColumns * 2;
        multiply<T>(scores, q.plus(panel * Shape::kQueryPanelBytes + bytes),
                    k.plus(panel * Shape::kKeyPanelBytes + bytes), column > 0);
      }
      commit_products();
      wait_for_products<0>();
      pin(scores);

      if constexpr (Shape::kDistances) apply_distances<64>(scores, args, head, distance);
      uint32_t weights[kKeySteps][4];
      if (left >= kKeysABlock) {
        softmax.template update<false>(scores, left, scale, weights, out);
      } else {
        softmax.template update<true>(scores, left, scale, weights, out);
      }

      pin(out);
      begin_products();
#pragma unroll
      for (int i = 0; i < kKeySteps * Shape::kPanels; ++i) {
        const int step = i / Shape::kPanels, panel = i % Shape::kPanels;
        multiply<T>(
            out[panel], weights[step],
            k.plus(Shape::kKeyBytes + panel * Shape::kKeyPanelBytes + step * kKeysAStep * kTileRowBytes));
      }
      commit_products();
      wait_for_products<0>();
      pin(out);
      release(keys.empty());
    }
    release(queries.empty());
    store_head<T>(args, out, softmax.total, first_query + warp_row, query_count - warp_row, head, head_size);
  }
}

template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocksAtOnce)
    attention_kernel(const __grid_constant__ Maps maps, const __grid_constant__ AttentionArgs args,
                     const int head_size, const bool backwards) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const Ring queries = {shared_address(memory) + Shape::kBarriersAt, Shape::kQueryStages};
  const Ring keys = {queries.barriers + Shape::kQueryStages * Ring::kBytesAStage, Shape::kKeyStages};
  const int warp = uniform(threadIdx.x / kLanes);

  let_next_kernel_start();
  const ItemWalk<Shape> walk = {args};
  if (warp == 0) {
    queries.init(1, kAttendingWarps);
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
      attend_overlapped<T>(walk, memory, queries, keys, warp, head_size);
    } else {
      attend<T>(walk, memory, queries, keys, warp, head_size);
    }
  } else {
    if constexpr (Shape::kLendsRegisters) shrink_registers<40>();
    if (warp == kAttendingWarps && elect()) feed(maps, walk, memory, queries, keys, backwards);
  }
}

template <typename Shape>
void run(const Launch& launch, const AttentionArgs& args, int head_size) {
  const auto map = [&](const Matrix& matrix, int rows, int tile_rows) {
    return ragged_tile_map(matrix, rows, tile_rows, Shape::kTwoHeads ? matrix.columns : head_size);
  };
  const Maps maps = {map(args.q, args.query_rows, Shape::kQueries), map(args.k, args.key_rows, Shape::kKeys),
                     map(args.v, args.key_rows, Shape::kKeys)};
  const int64_t items = int64_t{args.tile_count.most} * ceil_div(args.heads, Shape::kHeadsAnItem);
  const Grid grid = {
      static_cast<int>(std::min<int64_t>(items, Shape::kBlocksAtOnce * launch.multiprocessors)),
      Shape::kThreads, Shape::kSharedBytes};
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, grid, attention_kernel<T, Shape>, maps, args, head_size, launch.backwards);
  });
}

}  // namespace

void attention(const Launch& launch, const AttentionArgs& args) {
  const int size = args.q.columns / args.heads;
  const bool distances = args.bias != nullptr || args.window != KeyWindow{};
  const auto chosen =
      size == 32    ? (distances ? run<AttentionShape<32, true>> : run<AttentionShape<32, false>>)
      : size <= 64  ? (distances ? run<AttentionShape<64, true>> : run<AttentionShape<64, false>>)
      : size <= 128 ? (distances ? run<AttentionShape<128, true>> : run<AttentionShape<128, false>>)
      : size <= 160 && !distances ? run<AttentionShape<160, false>>
      : size <= 192               ? run<AttentionShape<192, true>>
                                  : run<AttentionShape<256, true>>;
  chosen(launch, args, size);
}

}  // namespace fuseline::gpu::sm90
