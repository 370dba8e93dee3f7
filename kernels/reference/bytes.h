// What an 8-bit product means, in plain loops. `quantization.h` has the contract.
#pragma once

#include <span>
#include <vector>

#include "kernels/include/quantization.h"

namespace fuseline::reference {

// A row of the input, or one output's weights.
struct ByteRow {
  std::vector<float> bytes;   // The numbers that they stand for.
  std::vector<float> scales;  // One for each group of columns. Weights have one in all.
  double bias = 0;            // Of weights.
};

ByteRow input_bytes(const Quantization& how, const float* x);
ByteRow weight_bytes(const Quantization& how, std::span<const float> weights);

// Moves the byte that weighs most one step towards zero, as if it had been rounded the other way.
void flip_largest(const Quantization& how, ByteRow& input);

// With `short_sums`, FP8 is added up as Hopper's tensor cores do it. All other sums are exact.
double multiply(const Quantization& how, const ByteRow& input, const ByteRow& weights, bool short_sums);

}  // namespace fuseline::reference
