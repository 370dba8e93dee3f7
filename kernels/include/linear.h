// A matrix product, and all that can be done to its result before it is stored.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "kernels/include/quantization.h"
#include "kernels/include/value.h"

namespace fuseline {

enum class Activation : uint8_t {
  kNone,
  kGelu,      // x/2 * (1 + erf(x / sqrt 2))
  kGeluTanh,  // x/2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)))
  kRelu,
  kTanh,
  kSilu,       // x * sigmoid(x)
  kQuickGelu,  // x * sigmoid(1.702 x)
};

struct LinearWeights {
  Tensor matrix;  // [outputs, inputs], as PyTorch stores it.
  Tensor bias;    // [1, outputs]; optional.
};

// Rotary positions, for queries and keys. Each head first takes its norm, if it has one. Then, in the token
// at place p of its sequence, a head's columns i and i + size / 2 turn by the angle a = p * frequencies[i]:
// (x, y) becomes (x cos a - y sin a, y cos a + x sin a).
struct Rotary {
  std::vector<float> frequencies;  // Half as many as a head has columns.
  // Both or neither: an RMS kind of [1, head size] with no bias, and the same epsilon. Their weights may then
  // have no bias either.
  NormWeights query_norm;
  NormWeights key_norm;

  explicit operator bool() const { return !frequencies.empty(); }
  int head_size() const { return 2 * static_cast<int>(frequencies.size()); }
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

  // These two take no residual, positions or norm, and exclude each other.
  // `weights` are a gate and a value of one shape, and out = activation(gate) * value.
  bool gated = false;
  // Optional, with no activation. `weights` are Q, K and V, each of whole heads, and `in` has a row a token.
  Rotary rotary;

  std::optional<Quantization> quantization;  // The product is in 8 bits. Models leave it to `Pass::quantize`.
};

// out = norm(down(activation(up(in))) + residual), or with a gate, down(activation(gate(in)) * up(in)).
struct FeedForward {
  Value in;
  LinearWeights gate;  // Optional.
  LinearWeights up;
  LinearWeights down;
  Activation activation = Activation::kGelu;
  Value residual;
  NormWeights norm;
};

}  // namespace fuseline
