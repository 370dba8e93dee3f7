#include "models/weights.h"

#include <utility>

namespace fuseline {
namespace {

// The `index`th block of that shape in the tensor's memory.
Tensor block_of(Tensor tensor, int index, int64_t rows, int64_t columns) {
  tensor.rows = rows;
  tensor.columns = columns;
  tensor.data = static_cast<const char*>(tensor.data) + index * tensor.bytes();
  return tensor;
}

// Each run of `size / factors.size()` numbers times its factor.
Tensor times(const Tensor& tensor, const std::vector<float>& factors) {
  std::vector<float> values = tensor.floats();
  tensor.release_pages();
  const size_t run = values.size() / factors.size();
  for (size_t i = 0; i < factors.size(); ++i) {
    for (size_t j = 0; j < run; ++j) values[i * run + j] *= factors[i];
  }
  return Tensor::from(std::move(values), tensor.rows, tensor.columns);
}

}  // namespace

LinearWeights part_of(const LinearWeights& fused, int index, int parts) {
  const int64_t outputs = fused.matrix.rows / parts;
  return {.matrix = block_of(fused.matrix, index, outputs, fused.matrix.columns),
          .bias = fused.bias ? block_of(fused.bias, index, 1, outputs) : Tensor{}};
}

LinearWeights scaled(const LinearWeights& module, const Tensor& factors) {
  const std::vector<float> values = factors.floats();
  return {.matrix = times(module.matrix, values),
          .bias = module.bias ? times(module.bias, values) : Tensor{}};
}

std::vector<float> row_of(const Tensor& matrix, int64_t row) {
  std::vector<float> values(matrix.columns);
  matrix.read_row(row, values.data());
  return values;
}

}  // namespace fuseline
