// The matrix product of a `Linear` step, in the type that it asks for. It holds the weights and the bias.
#pragma once

#include <memory>
#include <span>

#include "kernels/cpu/kernel.h"

namespace fuseline::cpu {

// A range of the product's columns, whose weights are packed together.
struct Panel {
  int first = 0;
  int columns = 0;
  int64_t out_stride = 0;  // Of where its sums go.
  int64_t scratch_taken =
      0;  // How many floats at the start of a thread's scratch the product must leave alone.
};

// What one thread multiplies at a time.
struct Tile {
  int64_t panel = 0;
  int first_row = 0;
  int rows = 0;  // At most `Gemm::kTallest`.
};

class Product {
 public:
  virtual ~Product() = default;

  // Call it once for each panel, from a task of the team, with weights[columns, inputs] and bias[columns].
  // It may overwrite the weights.
  virtual void pack(int64_t panel, View weights, const float* bias, int thread) = 0;

  // Call it once a batch, before the tiles. It may fill `Run::staging`.
  virtual void take_input(const Run& run) = 0;

  // out = the tile's rows of the input * the panel's weights^T + bias
  virtual void multiply(const Tile& tile, View out, int thread) const = 0;
};

// In fp32. If the op is quantised, both operands are first rounded to what their bytes would stand for, which
// is how FP8 is imitated.
std::unique_ptr<Product> make_float_product(const Linear& op, std::span<const Panel> panels, Setup& setup);

// `how` is the op's quantisation. Throws kUnsupported if its sums could overflow.
std::unique_ptr<Product> make_int8_product(const Linear& op, const Quantization& how,
                                           std::span<const Panel> panels, Setup& setup);

}  // namespace fuseline::cpu
