// The vectorised loops, each on one thread. Highway picks the instruction set at run time.
#pragma once

#include <cstdint>

#include "kernels/include/linear.h"

namespace fuseline::cpu {

// No vector is wider than this many floats, which are one cache line.
inline constexpr int kMostLanes = 16;

// A window on a row-major matrix.
struct View {
  float* data = nullptr;
  int64_t stride = 0;

  explicit operator bool() const { return data != nullptr; }
  float* row(int64_t index) const { return data + index * stride; }
  View at(int64_t first_row, int64_t first_column) const { return {row(first_row) + first_column, stride}; }
};

// x += other
void add_row(float* x, const float* other, int columns);

// x += factor * other
void add_multiple(float* x, const float* other, int columns, float factor);

// x = max(x, other), where NaN wins.
void max_row(float* x, const float* other, int columns);

// x = activation(x)
void activate_row(float* x, int columns, Activation activation);

// out = activation(gate) * value
void gate_row(float* out, const float* gate, const float* value, int columns, Activation activation);

struct NormTerms {
  const float* factors = nullptr;  // See `NormWeights`.
  const float* offsets = nullptr;
  float epsilon = 0;
  bool subtracts_mean = true;
};

// out = norm(x). They may be the same row.
void normalize_row(float* out, const float* x, int columns, const NormTerms& norm);

// Turns columns i and i + columns / 2 by the angle whose cosine and sine are in those columns of `turns`.
void rotate_row(float* x, const float* turns, int columns);

// NaN if any is.
float largest_of(const float* x, int columns);

// x = softmax(x)
void softmax_row(float* x, int columns);

// out[r] = scale * the product of `x` and row r.
void dot_rows(float* out, View matrix, int rows, const float* x, int columns, float scale);

// out = the sum over r of weights[r] * row r.
void mix_rows(float* out, View matrix, int rows, const float* weights, int columns);

// Each column's mean, and the sum of its squared distances from that.
void column_moments(float* means, float* squares, View matrix, int rows, int columns);

// One of each a column.
struct Rescaling {
  const float* means = nullptr;
  const float* factors = nullptr;
  const float* offsets = nullptr;
};

// out = activation((x - mean) * factor + offset), where the activation is SiLU or none.
void rescale_row(float* out, const float* x, int columns, const Rescaling& terms, Activation activation);

}  // namespace fuseline::cpu
