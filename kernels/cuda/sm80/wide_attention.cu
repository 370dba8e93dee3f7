// Heads of 264 to 512, as a VAE has one. Shared memory holds 64 queries and two slots of 128 columns, so a
// block of keys passes in four pieces. Registers hold half of the result, so two blocks work out the same
// scores.
#include "kernels/cuda/paths.h"
#include "kernels/cuda/sm80/attention_parts.cuh"

namespace fuseline::gpu::sm80 {
namespace {

constexpr int kPiece = 128;
constexpr int kQueries = queries_a_tile(Path::kSm80, kWidestHead);
constexpr int kKeyPieces = kWidestHead / kPiece, kValuePieces = 2;
using Piece = AttentionShape<kPiece>;
constexpr int kPieceBytes = 2 * kPiece * kKeysABlock;
constexpr int kSharedBytes = (kKeyPieces + 2) * kPieceBytes;
static_assert(kQueries == kKeysABlock && kSharedBytes <= kMostSharedBytes);

template <typename T>
__global__ void __launch_bounds__(kWarpgroup, 2)
    wide_attention_kernel(const __grid_constant__ AttentionArgs args, const int size) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const int from_last = *args.tile_count.live - 1 - static_cast<int>(blockIdx.x / args.heads);
  wait_for_previous_kernel();
  if (from_last < 0) return;
  const AttentionTile tile = args.tiles[from_last];
  const int head = blockIdx.x % args.heads, key_head = head / (args.heads / args.key_heads);
  const int first_column = blockIdx.y * kValuePieces * kPiece;
  const uint32_t queries = shared_address(memory), slots = queries + kKeyPieces * kPieceBytes;

  using Copier = HeadCopier<Piece, kKeysABlock>;
  const Copier q(args.q, tile.first_query, tile.queries, head, size);
  const Copier k(args.k, tile.first_key, tile.keys, key_head, size),
      v(args.v, tile.first_key, tile.keys, key_head, size);
  // Waits for a block's piece, and starts on the next in the other slot.
  const auto take = [&](int key, int piece) {
    wait_for_copies<0>();
    sync_warps();
    const uint32_t other = slots + (piece + 1) % 2 * kPieceBytes;
    if (piece + 1 < kKeyPieces) {
      k.copy(other, key, (piece + 1) * kPiece);
    } else if (piece + 1 < kKeyPieces + kValuePieces) {
      v.copy(other, key, first_column + (piece + 1 - kKeyPieces) * kPiece);
    } else if (key + kKeysABlock < tile.keys) {
      k.copy(other, key + kKeysABlock);
    }
    commit_copies();
    return slots + piece % 2 * kPieceBytes;
  };
#pragma unroll
  for (int piece = 0; piece < kKeyPieces; ++piece) q.copy(queries + piece * kPieceBytes, 0, piece * kPiece);
  k.copy(slots, 0);
  commit_copies();

  const int warp_row = uniform(threadIdx.x / kLanes) * 16;
  const int first_distance = args.one_query ? 0 : tile.first_key - tile.first_query - warp_row;
  RunningSoftmax<T> softmax;
  float out[kValuePieces][kPiece / 2] = {};
#pragma unroll 1
  for (int key = 0; key < tile.keys; key += kKeysABlock) {
    float scores[kKeysABlock / 2] = {};
#pragma unroll
    for (int piece = 0; piece < kKeyPieces; ++piece)
      add_row_products<T, Piece, kQueries>(
          scores, queries + piece * kPieceBytes + warp_row * Piece::kRowBytes, take(key, piece));
    apply_distances<16>(scores, args, head, first_distance + key);
    Fragment weights[kKeySteps];
    softmax.template update<true>(scores, tile.keys - key, args.scale * kLog2E, weights, out);
#pragma unroll
    for (int piece = 0; piece < kValuePieces; ++piece)
      add_weighted_rows<T, Piece>(out[piece], weights, take(key, kKeyPieces + piece));
  }
  let_next_kernel_start();
  store_part_of_head<T>(args.out, out, softmax.total, tile.first_query + warp_row, tile.queries - warp_row,
                        head, size, first_column);
}

}  // namespace

void wide_attention(const Launch& launch, const AttentionArgs& args) {
  const Grid grid = {.blocks = args.tile_count.most * args.heads,
                     .threads = kWarpgroup,
                     .shared_bytes = kSharedBytes,
                     .rows_of_blocks = kKeyPieces / kValuePieces};
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, grid, wide_attention_kernel<T>, args, args.q.columns / args.heads);
  });
}

}  // namespace fuseline::gpu::sm80
