// Where a model's tensors come from: a checkpoint, or random numbers for a benchmark.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "kernels/include/linear.h"

namespace fuseline {

class Weights {
 public:
  virtual ~Weights() = default;

  // The tensor of that name, which must have exactly this shape; a vector comes back as one row, and the
  // dimensions after the first are flattened. Throws kDataLoss or kUnsupported, naming the tensor.
  virtual Tensor tensor(const std::string& name, const std::vector<int64_t>& shape) = 0;

  // The parameters of a PyTorch module.
  LinearWeights linear(const std::string& module, int outputs, int inputs, bool bias = true) {
    return {.matrix = tensor(module + ".weight", {outputs, inputs}),
            .bias = bias ? tensor(module + ".bias", {outputs}) : Tensor{}};
  }
  NormWeights norm(const std::string& module, int columns, float epsilon) {
    return {tensor(module + ".weight", {columns}), tensor(module + ".bias", {columns}), epsilon};
  }
};

}  // namespace fuseline
