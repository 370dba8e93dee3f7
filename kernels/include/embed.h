// Token ids to vectors.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/include/value.h"

namespace fuseline {

// out[token] = norm(words[id] * scale + positions[place in its sequence] + types[type id]), as [tokens,
// hidden]. Ids and lengths must lie inside the tables; `Backend::submit` refuses a batch where they do not.
struct Embed {
  Tensor words;      // [vocabulary, hidden]
  Tensor positions;  // [longest sequence, hidden]; optional.
  Tensor types;      // [segment kinds, hidden]; optional.
  NormWeights norm;  // Optional.
  float scale = 1;
  // RoBERTa's way of counting. A token with this id takes that row of `positions`, and the other tokens take
  // the rows after it in turn, so the longest sequence is shorter by `padding_id + 1`.
  std::optional<int32_t> padding_id;
};

}  // namespace fuseline
