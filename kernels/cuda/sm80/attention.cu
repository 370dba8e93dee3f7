// A block of four warps takes one head of one tile. Blocks of keys and of values pass in turn through a ring
// in shared memory, and a warp with 32 queries reads each of their fragments once for both its halves.
#include <numbers>

#include "kernels/cuda/common/attention_store.cuh"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/paths.h"
#include "kernels/cuda/sm80/panel.cuh"

namespace fuseline::gpu::sm80 {
namespace {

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

  __device__ void copy(uint32_t to, int row) const {
#pragma unroll
    for (int byte = 0; byte < 2 * Shape::kHeadSize; byte += Shape::kRowBytes)
      panels_.copy(to + byte * kRows, row, byte);
  }

 private:
  PanelCopier<Shape::kRowBytes, kRows, Shape::kThreads> panels_;
};

// Even turns hold a block's keys, and odd ones its values.
template <typename Shape>
class KeyRing {
 public:
  __device__ KeyRing(const AttentionArgs& args, const AttentionTile& tile, int head, int head_size,
                     uint32_t slots)
      : k_(args.k, tile.first_key, tile.keys, head, head_size),
        v_(args.v, tile.first_key, tile.keys, head, head_size),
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
  // `distance` is that of the block's first key from the warp's first query.
  template <bool kPartial>
  __device__ void weigh(const AttentionArgs& args, int head, uint32_t q, uint32_t k, int keys, int distance) {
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
    if (args.bias != nullptr || args.window != KeyWindow{}) {
#pragma unroll
      for (int b = 0; b < kDown; ++b) apply_distances<16>(scores[b], args, head, distance - 16 * b);
    }
    const float scale = args.scale * std::numbers::log2e_v<float>;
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

  __device__ void store(const AttentionArgs& args, int first_row, int count, int head, int head_size) const {
#pragma unroll
    for (int b = 0; b < kDown; ++b)
      store_head<T>(args, out_[b], softmax_[b].total, first_row + 16 * b, count - 16 * b, head, head_size);
  }

 private:
  RunningSoftmax<T> softmax_[kDown];
  Fragment weights_[kDown][kKeySteps];
  float out_[kDown][1][Shape::kHeadSize / 2] = {};
};

template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocksAtOnce)
    attention_kernel(const __grid_constant__ AttentionArgs args, const int head_size, const bool backwards) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const unsigned tiles = *args.tile_count.live, place = blockIdx.x / args.heads;
  if (place >= tiles) return wait_for_previous_kernel();
  // Of a ragged list the longest go first, so that no multiprocessor ends on one of them alone.
  const bool from_last = backwards || is_ragged(args.tiles, tiles);
  const AttentionTile tile = args.tiles[from_last ? tiles - 1 - place : place];
  const int head = blockIdx.x - place * args.heads;
  const uint32_t shared = shared_address(memory);

  wait_for_previous_kernel();
  HeadCopier<Shape, Shape::kQueries>(args.q, tile.first_query, tile.queries, head, head_size).copy(shared, 0);
  const KeyRing<Shape> ring(args, tile, head / (args.heads / args.key_heads), head_size,
                            shared + Shape::kSlotsAt);

  const int warp_row = uniform(threadIdx.x / kLanes) * Shape::kWarpQueries;
  const int first_distance = args.one_query ? 0 : tile.first_key - tile.first_query - warp_row;
  Queries<T, Shape> queries;
  const auto attend = [&]<bool kPartial>(int key) {
    const int distance = first_distance + key;
    const bool sees = warp_row < tile.queries && distance + kKeysABlock > -args.window.before &&
                      distance - Shape::kWarpQueries < args.window.after;
    const uint32_t k = ring.take(key, 0);
    if (!sees) return static_cast<void>(ring.take(key, 1));
    queries.template weigh<kPartial>(args, head, shared + warp_row * Shape::kRowBytes, k, tile.keys - key,
                                     distance);
    queries.template add_values<kPartial>(ring.take(key, 1), tile.keys - key);
  };
  int key = 0;
#pragma unroll 1
  for (; key + kKeysABlock <= tile.keys; key += kKeysABlock) attend.template operator()<false>(key);
  if (key < tile.keys) attend.template operator()<true>(key);
  let_next_kernel_start();
  if (warp_row < tile.queries)
    queries.store(args, tile.first_query + warp_row, tile.queries - warp_row, head, head_size);
}

template <int kWidth>
void run(const Launch& launch, const AttentionArgs& args, int head_size) {
  using Shape = AttentionShape<kWidth>;
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, {args.tile_count.most * args.heads, Shape::kThreads, Shape::kSharedBytes},
            attention_kernel<T, Shape>, args, head_size, launch.backwards);
  });
}

}  // namespace

void attention(const Launch& launch, const AttentionArgs& args) {
  const int size = args.q.columns / args.heads;
  (size <= 32    ? run<32>
   : size <= 64  ? run<64>
   : size <= 128 ? run<128>
   : size <= 192 ? run<192>
                 : run<256>)(launch, args, size);
}

}  // namespace fuseline::gpu::sm80
