// `Attention` on Hopper: flash attention over packed sequences, from a list of work that the host makes.
// A sequence's result does not depend on the other sequences, even if they hold NaN.
#pragma once

#include "kernels/gpu/launch.h"

namespace fuseline::gpu::sm90 {

constexpr bool takes_head_size(int size) { return size == 32 || size == 64; }

// The most queries in a tile. A block has two warpgroups, which share keys and values 64 columns wide: they
// take 64 queries each of one head of 64, or the same 64 queries of two heads of 32.
constexpr int queries_a_tile(int head_size) { return 2 * head_size; }

// Neighbouring queries of one sequence, and that sequence's keys.
struct alignas(16) AttentionTile {
  int32_t first_query, queries, first_key, keys;
};

struct AttentionArgs {
  Matrix q, k, v, out;
  int query_rows = 0;  // Bounds on the matrices' rows.
  int key_rows = 0;
  int heads = 0;
  int key_heads = 0;
  float scale = 0;
  const AttentionTile* tiles = nullptr;  // Blocks take them in rotation, so sort them by `keys`.
  LiveCount tile_count;
};

void attention(const Launch& launch, const AttentionArgs& args);

}  // namespace fuseline::gpu::sm90
