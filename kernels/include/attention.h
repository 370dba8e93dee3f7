// Attention within each sequence of a packed batch.
#pragma once

#include "kernels/include/value.h"

namespace fuseline {

// For each sequence and head, out = softmax(scale * q * k^T) * v, in the shape of q. A head is a range of
// columns. The three may be column ranges of one value, and are read in place.
struct Attention {
  Value q;  // [tokens, heads * size], or [sequences, heads * size] for one query a sequence.
  Value k;  // [tokens, key_heads * size]
  Value v;  // The shape of k.
  int heads = 0;
  int key_heads = 0;  // Head h reads key head h / (heads / key_heads). Recorded as `heads` if 0.
  float scale = 0;    // Positive. Recorded as 1 / sqrt(size) if 0.

  int head_size() const { return q.columns / heads; }
};

}  // namespace fuseline
