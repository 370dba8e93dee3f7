// What a cache asks of the passes and the batches that use it.
#include <algorithm>

#include "base/status.h"
#include "kernels/batch_shape.h"

namespace fuseline {

KvCache::KvCache(const CacheShape& shape) : shape_(shape) {
  if (std::min({shape.layers, shape.heads, shape.head_size, shape.vocabulary, shape.slots,
                shape.source_tokens, shape.new_tokens}) < 1) {
    fail(Code::kInvalidArgument,
         "every size of a cache must be positive, but it has {} slots of {} and {} tokens, "
         "for {} layers with {} heads of {} and {} words",
         shape.slots, shape.source_tokens, shape.new_tokens, shape.layers, shape.heads, shape.head_size,
         shape.vocabulary);
  }
  // In fp64, where `CacheShape::bytes` would overflow.
  if (1.0 * shape.layers * shape.heads * shape.head_size * shape.slots *
          (1.0 * shape.source_tokens + shape.new_tokens) >
      0x1p44) {
    fail(Code::kResourceExhausted, "no memory holds a cache with {} slots of {} and {} tokens", shape.slots,
         shape.source_tokens, shape.new_tokens);
  }
  source_lengths_.resize(shape.slots);
}

void BatchRules::note_cache_use(const Step& step) {
  const auto* store = std::get_if<StoreSource>(&step.op);
  const auto* embed = std::get_if<EmbedChoice>(&step.op);
  const auto* attention = std::get_if<CachedAttention>(&step.op);
  const auto* choose = std::get_if<Choose>(&step.op);
  if (store == nullptr && embed == nullptr && attention == nullptr && choose == nullptr) return;
  if (capacity_.cache == nullptr) fail(Code::kInvalidArgument, "{}: the pass needs a cache", step.name);
  (store != nullptr ? stores_sources_ : is_step_) = true;
  chooses_ |= choose != nullptr;

  const CacheShape& shape = capacity_.cache->shape();
  const auto holds = [&](int layer, Value value) {
    return layer >= 0 && layer < shape.layers && value.columns == shape.columns();
  };
  if ((store != nullptr && !holds(store->layer, store->k)) ||
      (attention != nullptr && !(holds(attention->layer, attention->q) && attention->heads == shape.heads)) ||
      (embed != nullptr && embed->words.rows != shape.vocabulary) ||
      (choose != nullptr && choose->logits.columns != shape.vocabulary)) {
    fail(Code::kInvalidArgument,
         "{}: it does not fit a cache for {} layers with {} heads of {}, and {} words", step.name,
         shape.layers, shape.heads, shape.head_size, shape.vocabulary);
  }
  if (stores_sources_ && is_step_)
    fail(Code::kInvalidArgument, "{}: a pass may store sources or make a step, but not both", step.name);
}

void BatchRules::check_slots(const Batch& batch, BatchShape& shape) const {
  const KvCache& cache = *capacity_.cache;
  const CacheShape& room = cache.shape();
  std::vector<bool> taken(room.slots);
  for (size_t i = 0; i < batch.sequences.size(); ++i) {
    const Sequence& sequence = batch.sequences[i];
    if (sequence.slot < 0 || sequence.slot >= room.slots || taken[sequence.slot]) {
      fail(Code::kInvalidArgument, "sequence {} has slot {}, but needs one of its own from 0 to {}", i,
           sequence.slot, room.slots - 1);
    }
    taken[sequence.slot] = true;
    const int longest = is_step_ ? 1 : room.source_tokens;
    if (sequence.length > longest)
      fail(Code::kInvalidArgument, "sequence {} has {} tokens, but may have {}", i, sequence.length, longest);
    if (!is_step_) continue;
    if (sequence.place < 0 || sequence.place >= room.new_tokens) {
      fail(Code::kInvalidArgument, "sequence {} is at place {}, outside 0 to {}", i, sequence.place,
           room.new_tokens - 1);
    }
    const std::span<const int32_t> ids = sequence.ids;
    if (ids.size() > 1 || (!ids.empty() && (ids[0] < 0 || ids[0] >= room.vocabulary)))
      fail(Code::kInvalidArgument, "sequence {} may force one token id, from 0 to {}", i,
           room.vocabulary - 1);
    shape.source_keys += cache.source_length(sequence.slot);
    shape.generated_keys += sequence.place + 1;
  }
}

void BatchRules::note_started(const Batch& batch) const {
  if (!stores_sources_) return;
  for (const Sequence& sequence : batch.sequences)
    capacity_.cache->source_lengths_[sequence.slot] = sequence.length;
}

}  // namespace fuseline
