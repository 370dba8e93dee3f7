// `Linear` on Hopper's tensor cores, with the norms on either side folded in.
//
// A LayerNorm is never a kernel of its own here. The product before it stores raw rows with their moments, and
// the products after it finish it: for an input, norm(x) W = (x W') / deviation + b', where W' is W times the
// gain with each output's weights centred, so that x's mean drops out; for a residual, element by element.
// A row's result does not depend on the tile shape, nor on the other rows.
#pragma once

#include <vector_types.h>

#include "kernels/gpu/launch.h"
#include "kernels/include/linear.h"

namespace fuseline::gpu::sm90 {

// A row's moments are a (mean, sum of squared deviations) pair for each run of this many columns.
constexpr int kMomentColumns = 64;
constexpr int kMostMomentParts = 16;

constexpr bool can_keep_moments(int columns) {
  return columns % kMomentColumns == 0 && columns <= kMomentColumns * kMostMomentParts;
}

// Weight rows are padded to a multiple of this, and shuffled within each such group, so that the sums which
// the tensor cores leave in a thread are 8 neighbouring outputs: it stores them with no exchange.
constexpr int kOutputGroup = 32;

constexpr int packed_row(int output) {
  const int i = output % kOutputGroup;
  return output - i + i % 8 / 2 * 8 + i / 8 * 2 + i % 2;
}

// Bias and gain arrays are read a whole tile at a time: this many floats past their end must be readable.
constexpr int kConstantPadding = 192;

struct RowMoments {
  const float2* parts = nullptr;  // [rows, columns / kMomentColumns]. Null if the rows are to be used as they are.
  float epsilon = 0;
};

struct GemmArgs {
  Matrix in;
  RowMoments in_moments;  // Not with a residual.
  Matrix weights;         // [outputs, in.columns], in `packed_row` order.
  const float* bias = nullptr;
  Activation activation = Activation::kNone;

  Matrix residual;                       // Optional.
  int residual_period = 0;               // If not 0, row r takes residual row r % period.
  RowMoments residual_moments;           // Not with an activation. The norm's bias belongs in `bias`.
  const float* residual_gain = nullptr;  // Ones, if there are no moments.

  Matrix out;
  float2* out_moments = nullptr;  // Optional, and not with an activation.
  LiveCount rows;
  int likely_rows = 0;  // The tile shape is chosen for this many.
};

void gemm(const Launch& launch, const GemmArgs& args);

}  // namespace fuseline::gpu::sm90
