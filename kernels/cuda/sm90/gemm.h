// `Linear` on Hopper's tensor cores, with the norms on either side folded in.
//
// A folded LayerNorm runs no kernel of its own. The product before it stores raw rows with their moments,
// and the products after it finish it: for an input, norm(x) W = (x W') / deviation + b', where W' is W times
// the gain with each output's weights centred, so that x's mean drops out; for a residual, element by
// element. A row's result does not depend on the tile shape, nor on the other rows.
#pragma once

#include "kernels/gpu/launch.h"
#include "kernels/gpu/moments.h"
#include "kernels/include/linear.h"

namespace fuseline::gpu::sm90 {

// Weight rows are padded to a multiple of this, and shuffled within each such group, so that the sums which
// the tensor cores leave in a thread are 8 neighbouring outputs: it stores them with no exchange.
constexpr int kOutputGroup = 32;

constexpr int packed_row(int output) {
  const int i = output % kOutputGroup;
  return output - i + i % 8 / 2 * 8 + i / 8 * 2 + i % 2;
}

// Bias and gain arrays are read a whole tile at a time: this many floats past their end must be readable.
constexpr int kConstantPadding = 192;

// A periodic residual's table must repeat itself for this many rows more, since a tile of it cannot wrap.
constexpr int kPeriodPadding = 128;

struct GemmArgs {
  Matrix in;
  Matrix weights;  // [outputs, in.columns], in `packed_row` order.
  const float* bias = nullptr;
  Activation activation = Activation::kNone;

  Matrix residual;                       // Optional.
  int residual_period = 0;               // If not 0, row r takes residual row r % period.
  const float* residual_gain = nullptr;  // Ones, if it has no moments.
  // Optional: the residual's if there is one, else the input's. The norm's bias belongs in `bias`, so a
  // residual with moments cannot follow an activation.
  RowMoments moments;

  Matrix out;
  float2* out_moments = nullptr;  // Optional.
  LiveCount rows;
  int likely_rows = 0;  // The tile shape is chosen for this many.
};

void gemm(const Launch& launch, const GemmArgs& args);

}  // namespace fuseline::gpu::sm90
