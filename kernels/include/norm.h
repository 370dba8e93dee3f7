// A norm on its own, as a pre-norm layer has it.
#pragma once

#include "kernels/include/value.h"

namespace fuseline {

// sum = inner(in) + residual, kept in fp32; out = norm(sum).
struct Norm {
  Value in;
  Value residual;  // Optional.
  NormWeights weights;
  NormWeights inner;  // Optional: Gemma normalises a branch before it joins the residual.
  // The result is twice as wide: `out`, and beside it `sum`, which is the next residual.
  bool keeps_sum = false;
};

}  // namespace fuseline
