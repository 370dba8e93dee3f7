// A matrix product, and all that can be done to its result before it is stored.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/include/value.h"

namespace fuseline {

enum class Activation : uint8_t {
  kNone,
  kGelu,      // x/2 * (1 + erf(x / sqrt 2))
  kGeluTanh,  // x/2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)))
  kRelu,
  kTanh,
};

struct LinearWeights {
  Tensor matrix;  // [outputs, inputs], as PyTorch stores it.
  Tensor bias;    // [1, outputs]; optional.
};

// out = norm(activation(in * matrix^T + bias) + residual + positions). Sums are kept in fp32.
struct Linear {
  std::string_view name = "linear";  // Labels its timings; a literal.
  Value in;
  std::vector<LinearWeights> weights;  // One or more, whose outputs stand side by side: Q, K and V.
  Activation activation = Activation::kNone;
  Value residual;    // Optional; the shape of the result.
  Tensor positions;  // Optional, and not with `residual`: [period, outputs]. Row r gets row r % period.
  NormWeights norm;  // Optional.
};

// out = norm(down(activation(up(in))) + residual)
struct FeedForward {
  Value in;
  LinearWeights up;
  LinearWeights down;
  Activation activation = Activation::kGelu;
  Value residual;
  NormWeights norm;
};

}  // namespace fuseline
