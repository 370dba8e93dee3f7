// Generation by an encoder and a decoder. Two passes share a cache with a slot for each running sequence. The
// first reads a source and stores its keys and values. The second makes one token a run: its sequences have
// one row each, and name only their slot and their place.
//
// A step at place p reads the slot's source and its places before p, and writes place p alone. So the next
// step may be submitted before this one's token is known, a step may be repeated, and one past the end of a
// sequence harms nothing. Batches take effect in the order of `submit`, and a slot needs no clearing.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/include/value.h"

namespace fuseline {

struct CacheShape {
  // A model fixes these.
  int layers = 0;
  int heads = 0;
  int head_size = 0;
  int vocabulary = 0;
  // Whoever serves it chooses these.
  int slots = 0;
  int source_tokens = 0;  // The longest source.
  int new_tokens = 0;     // Places run from 0 to one less than this.

  int columns() const { return heads * head_size; }
  // Of the keys and values.
  int64_t bytes(DType precision) const {
    return static_cast<int64_t>(size_of(precision)) * 2 * layers * columns() * slots *
           (int64_t{source_tokens} + new_tokens);
  }
};

// From `Backend::reserve_cache`, in a layout of the back end's own. For each layer a slot holds the keys and
// values of its source and of each place. It also holds the token chosen at each place, which starts as 0. It
// must outlive the programs that use it, and not its back end.
class KvCache {
 public:
  // Throws kInvalidArgument for a size below 1, and kResourceExhausted for more than any device holds.
  explicit KvCache(const CacheShape& shape);
  virtual ~KvCache() = default;

  const CacheShape& shape() const { return shape_; }

  // Of the last source that was submitted for the slot, or 0. The host keeps it, for a batch's header.
  int source_length(int slot) const { return source_lengths_[slot]; }

 private:
  friend class BatchRules;

  CacheShape shape_;
  std::vector<int> source_lengths_;
};

// Makes each sequence's rows the source of its slot, for one layer. Its result has no columns.
struct StoreSource {
  Value k;  // [tokens, heads * size]
  Value v;
  int layer = 0;
};

// out = words[token]. The token is the sequence's one id if it brings one; or else `start_id` at place 0, and
// later the one that `Choose` stored at the place before.
struct EmbedChoice {
  Tensor words;  // [vocabulary, hidden]
  int32_t start_id = 0;
};

// For each head, out = softmax(scale * q * keys^T + bias) * values, in the shape of q. With `k` and `v`, it
// stores them at the sequence's place and attends to that place and all before it. Without them it attends to
// the slot's source, and gives zeros if the slot has never had one.
struct CachedAttention {
  Value q;  // [tokens, heads * size]
  Value k;  // Both or neither; the shape of q.
  Value v;
  int layer = 0;
  int heads = 0;
  float scale = 0;  // Positive. Recorded as 1 / sqrt(size) if 0.
  // Optional, and only with `k`: [heads, reach + 1], for the keys 0 to `reach` places back. Further keys take
  // the last column.
  Tensor bias;

  int head_size() const { return q.columns / heads; }
};

// In place of a token, if a logit is NaN or the largest is infinite. The next step then takes token 0.
inline constexpr int32_t kNoToken = -1;

// The greedy choice: the first column with the largest logit. It goes to the sequence's place in its slot,
// and to `BatchResult::tokens`. Its result has no columns, and a pass has at most one.
struct Choose {
  Value logits;  // [tokens, vocabulary]
};

}  // namespace fuseline
