// A block of four warps takes one head of one tile. Blocks of keys and of values pass in turn through a ring
// in shared memory, and a warp with 32 queries reads each of their fragments once for both its halves.
#include "kernels/cuda/paths.h"
#include "kernels/cuda/sm80/attention_parts.cuh"

namespace fuseline::gpu::sm80 {
namespace {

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
  const KeyRing<Shape> ring(args.k, args.v, tile, head / (args.heads / args.key_heads), head_size,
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
    queries.template weigh<kPartial>(shared + warp_row * Shape::kRowBytes, k, tile.keys - key,
                                     args.scale * kLog2E, [&](auto& scores) {
                                       if (args.bias == nullptr && args.window == KeyWindow{}) return;
#pragma unroll
                                       for (int b = 0; b < Shape::kDown; ++b)
                                         apply_distances<16>(scores[b], args, head, distance - 16 * b);
                                     });
    queries.template add_values<kPartial>(ring.take(key, 1), tile.keys - key);
  };
  int key = 0;
#pragma unroll 1
  for (; key + kKeysABlock <= tile.keys; key += kKeysABlock) attend.template operator()<false>(key);
  if (key < tile.keys) attend.template operator()<true>(key);
  let_next_kernel_start();
  if (warp_row >= tile.queries) return;
  queries.finish([&](int row, const auto& out, const RunningSoftmax<T>& softmax) {
    store_head<T>(args, out, softmax.total, tile.first_query + warp_row + row, tile.queries - warp_row - row,
                  head, head_size);
  });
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
