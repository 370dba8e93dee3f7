// Token ids to vectors.
#pragma once

#include "kernels/include/value.h"

namespace fuseline {

// out[token] = norm(words[id] + positions[place in its sequence] + types[type id]), as [tokens, hidden].
// Ids and lengths must lie inside the tables; `Backend::submit` refuses a batch where they do not.
struct Embed {
  Tensor words;      // [vocabulary, hidden]
  Tensor positions;  // [longest sequence, hidden]
  Tensor types;      // [segment kinds, hidden]; optional.
  NormWeights norm;
};

}  // namespace fuseline
