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
  virtual bool has(const std::string& name) const = 0;

  // A checkpoint stores tied parameters once, under either name.
  Tensor tied(const std::string& name, const std::string& twin, const std::vector<int64_t>& shape) {
    return tensor(has(name) || !has(twin) ? name : twin, shape);
  }

  // The parameters of a PyTorch module.
  LinearWeights linear(const std::string& module, int outputs, int inputs, bool bias = true) {
    return {.matrix = tensor(module + ".weight", {outputs, inputs}),
            .bias = bias ? tensor(module + ".bias", {outputs}) : Tensor{}};
  }
  NormWeights norm(const std::string& module, int columns, float epsilon, bool bias = true) {
    return {tensor(module + ".weight", {columns}), bias ? tensor(module + ".bias", {columns}) : Tensor{},
            epsilon};
  }
};

// Of modules that are stored as one, such as Q, K and V: part `index` of `parts` equal ones. Copies nothing.
LinearWeights part_of(const LinearWeights& fused, int index, int parts);

// The module that gives the same outputs, each times its own one of `factors`.
LinearWeights scaled(const LinearWeights& module, const Tensor& factors);

std::vector<float> row_of(const Tensor& matrix, int64_t row);

}  // namespace fuseline
