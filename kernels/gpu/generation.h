// The ops of generation. Their contracts are in kernels/include/generation.h.
#pragma once

#include "kernels/gpu/launch.h"

namespace fuseline::gpu {

// One for each row of a batch.
struct alignas(16) SeatEntry {
  int32_t slot, place;
  int32_t forced_id;      // Or -1.
  int32_t source_length;  // In a step.
};

// One layer of a cache: [slots, heads, source_tokens + new_tokens, key and value, head_size]. So what a head
// attends to lies in one piece.
struct CacheLayer {
  uint16_t* data = nullptr;
  int heads = 0, head_size = 0;
  int source_tokens = 0, new_tokens = 0;

  // Places come after the source's rows.
  constexpr uint16_t* key(int slot, int head, int row) const {
    return data + ((int64_t{slot} * heads + head) * (source_tokens + new_tokens) + row) * 2 * head_size;
  }
};

// [slots, places]
struct Choices {
  int32_t* tokens = nullptr;
  int places = 0;

  constexpr int32_t* at(int slot, int place) const { return tokens + int64_t{slot} * places + place; }
};

struct Seats {
  const SeatEntry* entries = nullptr;
  LiveCount count;
};

struct StoreSourceArgs {
  Seats seats;
  Matrix k, v;
  CacheLayer cache;
};
void store_source(const Launch& launch, const StoreSourceArgs& args);

struct EmbedChoiceArgs {
  Seats seats;
  Matrix words, out;
  Choices choices;
  int32_t start_id = 0;
};
void embed_choice(const Launch& launch, const EmbedChoiceArgs& args);

struct CachedAttentionArgs {
  Seats seats;
  Matrix q, out;
  Matrix k, v;  // Absent for the source.
  CacheLayer cache;
  float scale = 1;
  const float* bias = nullptr;  // Optional: [heads, bias_columns].
  int bias_columns = 0;
};
void cached_attention(const Launch& launch, const CachedAttentionArgs& args);

struct ChooseArgs {
  Seats seats;
  Matrix logits;
  int skipped = 0;  // Its first columns, which only align it, are no logits.
  Choices choices;
  int32_t* tokens = nullptr;
};
void choose(const Launch& launch, const ChooseArgs& args);

}  // namespace fuseline::gpu
