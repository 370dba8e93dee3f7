// A sequence's rows to one row.
#pragma once

#include <vector>

#include "kernels/include/value.h"

namespace fuseline {

enum class Pooling : uint8_t {
  kMean,
  kFirst,
  kLast,
  kMax,
  kSumOverRootLength,  // sum / sqrt(length)
  kWeightedMean,       // The token at place p of its sequence counts p + 1 times.
};

// The result is [sequences, columns]. An input that already has one row a sequence passes through.
struct Pool {
  Value in;
  Pooling pooling = Pooling::kMean;
  // Divide by max(L2 norm, 1e-12) the rows of those sequences that ask for it (`Sequence::normalize`).
  bool normalize = false;
  // Leave out each sequence's first `Sequence::prompt_rows` tokens. The others keep their places.
  bool skips_prompt = false;
  // More results, each as wide as the first, to its right. Not with `normalize`.
  std::vector<Pooling> also;
};

}  // namespace fuseline
