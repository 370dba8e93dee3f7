// A batch as one block of bytes, for one copy to the device: live counts, work lists, token ids and images.
#pragma once

#include <cstddef>
#include <vector>

#include "kernels/batch_shape.h"
#include "kernels/gpu/attention.h"
#include "kernels/gpu/generation.h"
#include "kernels/gpu/resize.h"
#include "kernels/gpu/row_ops.h"

namespace fuseline::gpu {

// How an attention step cuts the batch. Steps that agree share a list.
struct Tiling {
  int queries_a_tile = 0;
  Rows query_rows = Rows::kTokens;
  KeyWindow window;
  Rows key_rows = Rows::kTokens;

  bool operator==(const Tiling&) const = default;
};

// Where each part lies for batches of one bucket, so that a graph can hold the addresses.
class BatchLayout {
 public:
  // `rules` and `tilings` must outlive it.
  BatchLayout(const BatchRules& rules, const std::vector<Tiling>& tilings, int bucket);

  int most_rows(Rows kind) const;
  size_t most_bytes() const;

  // Returns the bytes written. The batch must have passed the rules, and fit the bucket.
  size_t write(const Batch& batch, const BatchShape& shape, std::byte* to) const;

  // The parts of a block at `base`.
  LiveCount rows(const std::byte* base, Rows kind) const;
  LiveCount tile_count(const std::byte* base, size_t tiling) const;
  const AttentionTile* tiles(const std::byte* base, size_t tiling) const;
  uint32_t* claims(std::byte* base) const;  // The only part that kernels write.
  const SequenceEntry* sequences(const std::byte* base) const;
  const TokenEntry* tokens(const std::byte* base) const;
  const SeatEntry* seats(const std::byte* base) const;
  const ImageEntry* images(const std::byte* base) const;

 private:
  int most_tiles(const Tiling& tiling) const;

  const BatchRules& rules_;
  const std::vector<Tiling>& tilings_;
  int tokens_;
  int sequences_;
  // Offsets in bytes. The counts come first: each kind of rows, and each tiling's tiles.
  std::vector<size_t> tiles_at_;
  size_t claims_at_ = 0;
  size_t sequences_at_ = 0;
  size_t tokens_at_ = 0;
  size_t seats_at_ = 0;
  size_t images_at_ = 0;
  size_t pixels_at_ = 0;
};

}  // namespace fuseline::gpu
