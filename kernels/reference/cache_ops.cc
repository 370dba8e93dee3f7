// The ops of kernels/include/generation.h.
#include <algorithm>
#include <cmath>

#include "kernels/reference/ops.h"

namespace fuseline::reference {

void Evaluation::compute(const StoreSource& op, Matrix& /*out*/) const {
  const int size = cache_->shape().head_size;
  for (int s = 0; s < sequences(); ++s) {
    const Sequence& sequence = batch_.sequences[s];
    for (int64_t head = 0; head < cache_->shape().heads; ++head) {
      const HostCache::Head stored = cache_->source(sequence.slot, op.layer, head);
      for (int64_t t = 0; t < sequence.length; ++t) {
        std::copy_n(row(op.k, shape_.offsets[s] + t) + head * size, size, stored.keys + t * size);
        std::copy_n(row(op.v, shape_.offsets[s] + t) + head * size, size, stored.values + t * size);
      }
    }
  }
}

void Evaluation::compute(const EmbedChoice& op, Matrix& out) const {
  for (int s = 0; s < sequences(); ++s)
    std::ranges::copy(rounded_row(op.words, cache_->input_of(batch_.sequences[s], op.start_id)), out.row(s));
}

void Evaluation::compute(const CachedAttention& op, Matrix& out) const {
  const int size = op.head_size();
  for (int64_t head = 0; head < op.heads; ++head) {
    const std::vector<float> bias = op.bias ? rounded_row(op.bias, head) : std::vector<float>(1);
    for (int s = 0; s < sequences(); ++s) {
      const int slot = batch_.sequences[s].slot;
      const int64_t place = batch_.sequences[s].place;
      const HostCache::Head stored =
          op.k ? cache_->generated(slot, op.layer, head) : cache_->source(slot, op.layer, head);
      if (op.k) {
        std::copy_n(row(op.k, s) + head * size, size, stored.keys + place * size);
        std::copy_n(row(op.v, s) + head * size, size, stored.values + place * size);
      }
      std::vector<Key> keys(op.k ? place + 1 : cache_->source_length(slot));
      for (int64_t t = 0; t < std::ssize(keys); ++t) {
        keys[t] = {stored.keys + t * size, stored.values + t * size,
                   bias[std::clamp<int64_t>(place - t, 0, std::ssize(bias) - 1)]};
      }
      if (!keys.empty()) attend(row(op.q, s) + head * size, keys, size, op.scale, out.row(s) + head * size);
    }
  }
}

void Evaluation::compute(const Choose& op, Matrix& /*out*/) const {
  for (int s = 0; s < sequences(); ++s) {
    const std::span<const float> logits(row(op.logits, s), op.logits.columns);
    const auto best = std::ranges::max_element(logits);
    const bool valid =
        std::isfinite(*best) && std::ranges::none_of(logits, [](float x) { return std::isnan(x); });
    cache_->choice(batch_.sequences[s]) = valid ? static_cast<int32_t>(best - logits.begin()) : kNoToken;
  }
}

}  // namespace fuseline::reference
