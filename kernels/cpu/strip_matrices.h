// Weights for products of few rows, which would otherwise wait for memory. They lie in strips of two vectors
// of columns, in the order of use, and the next strip is fetched while this one is multiplied.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/buffer.h"
#include "kernels/cpu/simd.h"

namespace fuseline::cpu {

class StripMatrices {
 public:
  // Room for matrices with these many outputs each, and `depth` inputs.
  StripMatrices(int depth, std::span<const int> outputs);

  int64_t bytes() const { return static_cast<int64_t>(weights_.bytes()); }

  // From weights[outputs, depth] and bias[outputs]. Threads may pack different matrices at once.
  void pack(size_t matrix, View weights, const float* bias);

  // out[rows, outputs] = in[rows, depth] * weights^T + bias, on the calling thread. Every sum runs over the
  // inputs in order, so a row has the same bits among any others.
  void multiply(size_t matrix, View in, int rows, View out) const {
    multiply_(in, rows, depth_, weights_.floats() + matrices_[matrix].offset, matrices_[matrix].outputs, out);
  }

 private:
  struct Matrix {
    int outputs;
    int64_t offset;  // In floats.
  };

  int64_t strip_floats() const { return (depth_ + int64_t{1}) * width_; }

  int depth_;
  int width_;
  void (*multiply_)(View, int, int, const float*, int, View);  // For strips of that width.
  std::vector<Matrix> matrices_;
  Buffer weights_;
};

}  // namespace fuseline::cpu
