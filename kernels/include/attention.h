// Attention within each sequence of a packed batch.
#pragma once

#include <optional>

#include "kernels/include/value.h"

namespace fuseline {

// For each sequence and head, out = softmax(scale * q * k^T + bias) * v, in the shape of q. A head is a range
// of columns. The three may be column ranges of one value, and are read in place.
//
// A key's distance is its place in the sequence less the query's. A sequence's one query stands at place 0.
struct Attention {
  Value q;  // [tokens, heads * size], or [sequences, heads * size] for one query a sequence.
  Value k;  // [tokens, key_heads * size]. The pixels of any one grid serve as tokens too.
  Value v;  // The shape of k.
  int heads = 0;
  int key_heads = 0;  // Head h reads key head h / (heads / key_heads). Recorded as `heads` if 0.
  float scale = 0;    // Positive. Recorded as 1 / sqrt(size) if 0.

  bool causal = false;       // Keys at a positive distance are left out.
  std::optional<int> reach;  // Keys further than this, in either direction, are left out.
  // Optional: [heads, 2 * bias_reach + 1], for the distances from -bias_reach to bias_reach. Further keys
  // take the value at their end.
  Tensor bias;

  int head_size() const { return q.columns / heads; }
  int bias_reach() const { return static_cast<int>(bias.columns / 2); }
};

}  // namespace fuseline
