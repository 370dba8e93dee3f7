// Ops that run at once on a caller's stream and memory, with no pass and no back end. They only enqueue
// work on the current device, so a graph may capture them. Only a build for a GPU has them.
#pragma once

#include "base/dtype.h"

namespace fuseline {

// In place: sum = x + residual, kept in fp32; residual = sum; x = sum / sqrt(mean of its squares + epsilon) *
// weight. Pointers need only an element's alignment, but multiples of 16 bytes are faster.
struct AddRmsNorm {
  void* x = nullptr;             // [rows, columns]
  void* residual = nullptr;      // The same, with the same stride.
  const void* weight = nullptr;  // [columns]
  int rows = 0;
  int columns = 0;           // At most 16,384.
  int stride = 0;            // Elements from row to row; 0 for `columns`.
  DType type = DType::kF16;  // Of all three; fp16 or bf16.
  float epsilon = 1e-6F;
  bool gemma = false;      // Multiply by 1 + weight.
  void* stream = nullptr;  // A cudaStream_t or hipStream_t.
};

// Throws kInvalidArgument for a size or type outside these limits, and kUnavailable if the launch fails.
void add_rms_norm(const AddRmsNorm& op);

}  // namespace fuseline
