// A sequence's rows to one row.
#pragma once

#include "kernels/include/value.h"

namespace fuseline {

enum class Pooling : uint8_t {
  kMean,
  kFirst,
  kLast,
  kMax,
  kSumOverRootLength,  // sum / sqrt(length)
};

// The result is [sequences, columns]. An input that already has one row a sequence passes through.
struct Pool {
  Value in;
  Pooling pooling = Pooling::kMean;
  // Divide by max(L2 norm, 1e-12) the rows of those sequences that ask for it (`Sequence::normalize`).
  bool normalize = false;
};

}  // namespace fuseline
