// A norm on its own, as a pre-norm layer has it.
#pragma once

#include "kernels/include/value.h"

namespace fuseline {

// out = norm(in + residual)
struct Norm {
  Value in;
  Value residual;  // Optional.
  NormWeights weights;
};

}  // namespace fuseline
