// Persistent blocks, two a multiprocessor. One thread loads queries, keys and values ahead through TMA,
// across the ends of tiles; with four warpgroups resident, one's softmax runs under another's products.
#include <algorithm>
#include <numbers>

#include "kernels/cuda/sm90/attention.h"
#include "kernels/cuda/sm90/ptx.cuh"
#include "kernels/cuda/sm90/softmax.cuh"
#include "kernels/cuda/sm90/tensor_map.h"
#include "kernels/cuda/sm90/wgmma.cuh"

namespace fuseline::gpu::sm90 {
namespace {

constexpr int kConsumerWarps = 8;
constexpr int kThreads = (kConsumerWarps + 1) * kLanes;
constexpr int kBlockBytes = kKeysABlock * kTileRowBytes;
constexpr int kStageBytes = 2 * kBlockBytes;  // Keys and values, or a tile's queries.
constexpr int kQueryStages = 2;
constexpr int kKeyStages = 4;
constexpr int kKeysOffset = kQueryStages * kStageBytes;
constexpr int kBarriersOffset = kKeysOffset + kKeyStages * kStageBytes;
constexpr int kItemsOffset = kBarriersOffset + (kQueryStages + kKeyStages) * Ring::kBytesAStage;

// Travels with its queries.
struct Item {
  AttentionTile tile;
  int first_head;
};
constexpr int kSharedBytes = kItemsOffset + kQueryStages * sizeof(Item);

struct Maps {
  CUtensorMap q, k, v;
};

// This block's work: each item is a tile and 64 columns of its queries.
template <int kHeadSize>
struct ItemWalk {
  static constexpr int kHeadsAnItem = kTileColumns / kHeadSize;
  const AttentionArgs& args;
  unsigned across = ceil_div(args.heads, kHeadsAnItem);
  int tiles = *args.tile_count.live;

  __device__ int count() const { return ceil_div(tiles * across - blockIdx.x, gridDim.x); }
  __device__ int key_head(int head) const {
    return args.heads == args.key_heads ? head : head / (args.heads / args.key_heads);
  }
  __device__ Item item(int index) const {
    const unsigned place = blockIdx.x + index * gridDim.x;
    return {args.tiles[place / across], static_cast<int>(place % across) * kHeadsAnItem};
  }
  __device__ bool is_ragged() const { return args.tiles[tiles - 1].keys > 2 * args.tiles[0].keys; }
};

template <int kHeadSize>
__device__ __forceinline__ void feed(const Maps& maps, const ItemWalk<kHeadSize>& walk, uint8_t* memory,
                                     Ring queries, Ring keys, bool backwards) {
  const uint32_t shared = shared_address(memory);
  constexpr int kQueries = queries_a_tile(kHeadSize);
  const int count = walk.count();
  // Short sequences wait for memory and long ones for arithmetic, so a multiprocessor's two blocks start at
  // opposite ends of a ragged list.
  if (blockIdx.x >= gridDim.x / 2 && walk.is_ragged()) backwards = !backwards;
  const auto item_at = [&](int index) {
    return index < count ? walk.item(backwards ? count - 1 - index : index) : Item{};
  };
  Item next = item_at(0);
  wait_for_previous_kernel();
  for (int index = 0; index < count; ++index, queries.advance()) {
    const auto [tile, head] = next;
    next = item_at(index + 1);
    const int key_column = walk.key_head(head) * kHeadSize;

    queries.wait_until_empty();
    reinterpret_cast<Item*>(memory + kItemsOffset)[queries.stage] = {tile, head};
    queries.full().arrive_expecting(kQueries * kTileRowBytes);
    load_ragged_tile<kQueries>(shared + queries.stage * kStageBytes, maps.q, head * kHeadSize,
                               tile.first_query, tile.queries, queries.full());
    for (int key = 0; key < tile.keys; key += kKeysABlock, keys.advance()) {
      const uint32_t to = shared + kKeysOffset + keys.stage * kStageBytes;
      const int rows = min(tile.keys - key, kKeysABlock);
      keys.wait_until_empty();
      keys.full().arrive_expecting(kStageBytes);
      load_ragged_tile<kKeysABlock>(to, maps.k, key_column, tile.first_key + key, rows, keys.full());
      load_ragged_tile<kKeysABlock>(to + kBlockBytes, maps.v, key_column, tile.first_key + key, rows,
                                    keys.full());
    }
  }
}

// Thread q of four gives word j to thread j, and so gets 8 neighbouring columns.
__device__ __forceinline__ uint4 transpose_in_quad(uint32_t (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (threadIdx.x & bit) != 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if ((j & bit) != 0) continue;
      const uint32_t received = exchange(upper ? words[j] : words[j + bit], bit);
      words[j] = upper ? received : words[j];
      words[j + bit] = upper ? words[j + bit] : received;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

// A warp's 16 rows from `first_row`, of which `count` are live.
template <typename T, int kOut>
__device__ __forceinline__ void store_rows(const float (&out)[kOut], const float (&totals)[2],
                                           const Matrix& to, int first_row, int count, int first_column) {
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float scale = __fdividef(1, lane_sum<4>(totals[h]));
    const int row = threadIdx.x % kLanes / 4 + 8 * h;
#pragma unroll
    for (int group = 0; group < kOut / 16; ++group) {
      uint32_t words[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        words[j] =
            pack<T>(out[16 * group + 4 * j + 2 * h] * scale, out[16 * group + 4 * j + 2 * h + 1] * scale);
      }
      store_if(row < count,
               vector_at(to, first_row + row, first_column + 32 * group + threadIdx.x % 4 * kVector),
               transpose_in_quad(words));
    }
  }
}

template <typename T, int kHeadSize>
__device__ __forceinline__ void attend(const ItemWalk<kHeadSize>& walk, const uint8_t* memory, Ring queries,
                                       Ring keys, int warp) {
  const uint32_t shared = shared_address(memory);
  constexpr bool kTwoHeads = kHeadSize < kTileColumns;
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
    const Item work = reinterpret_cast<const Item*>(memory + kItemsOffset)[queries.stage];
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

    const Operand q = Operand::at(shared + queries.stage * kStageBytes)
                          .plus(warpgroup * (kTwoHeads ? 2 * kHeadSize : 64 * kTileRowBytes));
    const int head_bytes =
        kTwoHeads ? (walk.key_head(head) - walk.key_head(head - warpgroup)) * 2 * kHeadSize : 0;
    RunningSoftmax<T> softmax;
    float out[kHeadSize / 2] = {};
    for (int left = key_count; left > 0; left -= kKeysABlock, keys.advance()) {
      const Operand k = Operand::at(shared + kKeysOffset + keys.stage * kStageBytes + head_bytes);
      float scores[kKeysABlock / 2];
      keys.wait_until_full();
      begin_products();
#pragma unroll
      for (int bytes = 0; bytes < 2 * kHeadSize; bytes += 32) {
        multiply<T>(scores, q.plus(bytes), k.plus(bytes), bytes > 0);
      }
      commit_products();
      wait_for_products<0>();
      pin(scores);

      uint32_t weights[kKeySteps][4];
      if (left >= kKeysABlock) {
        softmax.template update<false>(scores, left, scale, weights, out);
      } else {
        softmax.template update<true>(scores, left, scale, weights, out);
      }

      pin(out);
      begin_products();
#pragma unroll
      for (int step = 0; step < kKeySteps; ++step) {
        multiply<T>(out, weights[step], k.plus(kBlockBytes + step * kKeysAStep * kTileRowBytes));
      }
      commit_products();
      wait_for_products<0>();
      pin(out);
      release(keys.empty());
    }
    release(queries.empty());
    store_rows<T>(out, softmax.total, args.out, first_query + warp_row, query_count - warp_row,
                  head * kHeadSize);
  }
}

template <typename T, int kHeadSize>
__global__ void __launch_bounds__(kThreads, 2)
    attention_kernel(const __grid_constant__ Maps maps, const __grid_constant__ AttentionArgs args,
                     const bool backwards) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const uint32_t shared = shared_address(memory);
  const Ring queries = {shared + kBarriersOffset, kQueryStages};
  const Ring keys = {queries.barriers + kQueryStages * Ring::kBytesAStage, kKeyStages};
  const int warp = uniform(threadIdx.x / kLanes);

  let_next_kernel_start();
  const ItemWalk<kHeadSize> walk = {args};
  if (warp == 0) {
    queries.init(1, kConsumerWarps);
    keys.init(1, kConsumerWarps);
  } else if (warp == 1 && elect()) {
    prefetch_map(maps.q);
    prefetch_map(maps.k);
    prefetch_map(maps.v);
  }
  __syncthreads();

  if (warp < kConsumerWarps) {
    attend<T>(walk, memory, queries, keys, warp);
  } else if (elect()) {
    feed(maps, walk, memory, queries, keys, backwards);
  }
}

template <int kHeadSize>
void run(const Launch& launch, const AttentionArgs& args) {
  const Maps maps = {ragged_tile_map(args.q, args.query_rows, queries_a_tile(kHeadSize)),
                     ragged_tile_map(args.k, args.key_rows, kKeysABlock),
                     ragged_tile_map(args.v, args.key_rows, kKeysABlock)};
  const int64_t items = int64_t{args.tile_count.most} * ceil_div(args.q.columns, kTileColumns);
  const Grid grid = {static_cast<int>(std::min<int64_t>(items, 2 * launch.multiprocessors)), kThreads,
                     kSharedBytes};
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, grid, attention_kernel<T, kHeadSize>, maps, args, launch.backwards);
  });
}

}  // namespace

void attention(const Launch& launch, const AttentionArgs& args) {
  args.q.columns == 32 * args.heads ? run<32>(launch, args) : run<64>(launch, args);
}

}  // namespace fuseline::gpu::sm90
