// `Attention` on the tensor cores: flash attention over packed sequences, from a list of work that the host
// makes. A sequence's result does not depend on the other sequences, even if they hold NaN.
#pragma once

#include "kernels/gpu/bytes.h"

namespace fuseline::gpu {

constexpr int kKeysABlock = 64;

constexpr int kWidestOrdinaryHead = 256;

constexpr bool takes_head_size(int size) { return size % kVector == 0 && size <= kWidestOrdinaryHead; }

// On NVIDIA's GPUs, a pass may also have heads up to this size.
constexpr int kWidestHead = 512;

// The most queries in a tile. Hopper's block has two warpgroups, which share keys and values: they take 64
// queries each of one head, or the same 64 queries of two heads of 32. On NVIDIA's other GPUs, registers
// and shared memory allow only 64 of a wide head.
constexpr int queries_a_tile(Path path, int head_size) {
  return (path == Path::kSm90 && head_size == 32) ||
                 head_size > (path == Path::kSm80 ? 128 : kWidestOrdinaryHead)
             ? 64
             : 128;
}

// This many rows before Q, K and V must be mapped memory, though their values are never used.
constexpr int kRowsBeforeOperands = 128;

// A query sees this many keys before its own place, and this many after.
struct KeyWindow {
  static constexpr int kAll = 1 << 28;
  int before = kAll;
  int after = kAll;

  bool operator==(const KeyWindow&) const = default;
};

// A head's row of the bias table goes on for this many distances past its reach, at both ends.
constexpr int kBiasPadding = 2 * kKeysABlock;

// Neighbouring queries of one sequence, and the keys that any of them sees.
struct alignas(16) AttentionTile {
  int32_t first_query, queries, first_key, keys;
};

// Of a sorted list.
constexpr bool is_ragged(const AttentionTile* tiles, int count) {
  return tiles[count - 1].keys > 2 * tiles[0].keys;
}

struct AttentionArgs {
  Matrix q, k, v, out;
  Quantizer out_bytes;  // Optional, in place of `out`, and calibrated: a warp sees only one head of a row.
  int query_rows = 0;   // Bounds on the matrices' rows.
  int key_rows = 0;
  int heads = 0;
  int key_heads = 0;
  float scale = 0;
  KeyWindow window;
  bool one_query = false;       // A sequence has one row of `q`, at place 0.
  const float* bias = nullptr;  // Optional: [heads, 2 * (bias_reach + kBiasPadding) + 1], divided by `scale`.
  int bias_reach = 0;
  const AttentionTile* tiles = nullptr;  // Sorted by `keys`, so that blocks can share them evenly.
  LiveCount tile_count;
  uint32_t* claims = nullptr;  // A counter by which blocks may share out the tiles. It is 0 before and after.
};

// On the launch's path.
void attention(const Launch& launch, const AttentionArgs& args);

}  // namespace fuseline::gpu
