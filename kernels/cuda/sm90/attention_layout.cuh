// What the warps of an attention block share: the plan of shared memory, and the order of their work.
#pragma once

#include "kernels/cuda/sm90/ptx.cuh"
#include "kernels/cuda/sm90/tensor_map.h"
#include "kernels/gpu/attention.h"

namespace fuseline::gpu::sm90 {

constexpr int kAttendingWarps = 8;

// Travels with its queries.
struct Item {
  AttentionTile tile;
  int first_head;
};

// A smaller head is filled to `kWidth` with zeros as it is loaded. With `kWithDistances` a score may depend
// on its key's distance, through a mask or a bias.
template <int kWidth, bool kWithDistances>
struct AttentionShape {
  static constexpr int kHeadSize = kWidth;
  static constexpr bool kDistances = kWithDistances;
  static constexpr bool kTwoHeads = kHeadSize < kTileColumns;
  static constexpr int kHeadsAnItem = kTwoHeads ? 2 : 1;
  static constexpr int kQueries = queries_a_tile(Path::kSm90, kHeadSize);
  // Such a shape has the main loop of attention_overlapped.cuh, and as many keys a block as registers allow.
  static constexpr bool kOverlapped = kHeadSize >= 128 && !kDistances;
  static constexpr int kKeys = !kOverlapped ? kKeysABlock : kHeadSize == 128 ? 128 : 96;
  static constexpr bool kLendsRegisters =
      kHeadSize > 128 || kOverlapped;  // Only a whole warpgroup can give its own away.
  static constexpr int kThreads = kAttendingWarps * kLanes + (kLendsRegisters ? kWarpgroup : kLanes);

  // Matrices lie in panels of 64 columns. Wider results leave registers for only one block.
  static constexpr int kPanels = ceil_div(kHeadSize, kTileColumns);
  static constexpr int kBlocksAtOnce = kPanels == 1 ? 2 : 1;
  static constexpr int kQueryPanelBytes = kQueries * kTileRowBytes;
  static constexpr int kKeyPanelBytes = kKeys * kTileRowBytes;
  static constexpr int kQueryBytes = kPanels * kQueryPanelBytes;
  static constexpr int kKeyBytes = kPanels * kKeyPanelBytes;
  // A stage has a block's keys and then its values, or if overlapped one of the two.
  static constexpr int kStageBytes = (kOverlapped ? 1 : 2) * kKeyBytes;

  static constexpr int kQueryStages = kPanels <= 2 ? 2 : 1;
  static constexpr int kKeyStages = kPanels <= 2 || kOverlapped ? 4 : 2;
  static constexpr int kKeysAt = kQueryStages * kQueryBytes;
  static constexpr int kBarriersAt = kKeysAt + kKeyStages * kStageBytes;
  static constexpr int kItemsAt = kBarriersAt + (kQueryStages + kKeyStages) * Ring::kBytesAStage;
  static constexpr int kSharedBytes = kItemsAt + kQueryStages * sizeof(Item);
};

// This block's work: each item is a tile and one or two of its heads.
template <typename Shape>
struct ItemWalk {
  const AttentionArgs& args;
  unsigned across = ceil_div(args.heads, Shape::kHeadsAnItem);
  int tiles = *args.tile_count.live;

  __device__ int count() const { return ceil_div(tiles * across - blockIdx.x, gridDim.x); }
  __device__ int key_head(int head) const {
    return args.heads == args.key_heads ? head : head / (args.heads / args.key_heads);
  }
  __device__ Item item(int index) const {
    const unsigned place = blockIdx.x + index * gridDim.x;
    return {args.tiles[place / across], static_cast<int>(place % across) * Shape::kHeadsAnItem};
  }
};

}  // namespace fuseline::gpu::sm90
