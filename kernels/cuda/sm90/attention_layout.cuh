// What the warps of an attention block share: the plan of shared memory.
#pragma once

#include "kernels/cuda/sm90/ptx.cuh"
#include "kernels/cuda/sm90/tensor_map.h"
#include "kernels/gpu/attention.h"

namespace fuseline::gpu::sm90 {

constexpr int kAttendingWarps = 8;

// Travels with its queries. A block's last is one with no queries, which says that there is no more work.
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
  // Both warpgroups work out the same queries' scores, and each has half of the result's columns.
  static constexpr bool kHalved = kHeadSize > kWidestOrdinaryHead;
  static_assert(kOverlapped || !kHalved);
  static constexpr int kKeys = !kOverlapped ? kKeysABlock : kHalved ? 32 : kHeadSize == 128 ? 128 : 96;
  static constexpr bool kLendsRegisters =
      kHeadSize > 128 || kOverlapped;  // Only a whole warpgroup can give its own away.
  static constexpr int kThreads = kAttendingWarps * kLanes + (kLendsRegisters ? kWarpgroup : kLanes);

  // Matrices lie in panels of 64 columns. Wider results leave registers for only one block.
  static constexpr int kPanels = ceil_div(kHeadSize, kTileColumns);
  static constexpr int kBlocksAtOnce = kPanels == 1 ? 2 : 1;
  static constexpr int kKeyPanelBytes = kKeys * kTileRowBytes;
  static constexpr int kQueryBytes = kPanels * kQueries * kTileRowBytes;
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

}  // namespace fuseline::gpu::sm90
