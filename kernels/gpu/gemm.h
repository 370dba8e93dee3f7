// `Linear` on the tensor cores, with the norms on either side folded in.
//
// A folded norm runs no kernel of its own. The product before it stores raw rows with their moments,
// and the products after it finish it: for an input, norm(x) W = (x W') / deviation + b', where W' is W times
// the gain with each output's weights centred (for a LayerNorm), so that x's mean drops out; for a residual,
// element by element. A row's result does not depend on the tile shape, nor on the other rows.
#pragma once

#include "kernels/gpu/bytes.h"
#include "kernels/gpu/moments.h"
#include "kernels/gpu/row_ops.h"
#include "kernels/include/linear.h"

namespace fuseline::gpu {

// Weight rows are padded to a multiple of this, and shuffled within each such group, so that the sums which
// the tensor cores leave in a thread are 8 neighbouring outputs: it stores them with no exchange.
constexpr int kOutputGroup = 32;

constexpr int packed_row(int output) {
  const int i = output % kOutputGroup;
  return output - i + i % 8 / 2 * 8 + i / 8 * 2 + i % 2;
}

// Gates and rotations join two products. They stand a group apart, so that one thread holds both.
constexpr int paired_product(int pair, int member) {
  return pair / kOutputGroup * 2 * kOutputGroup + member * kOutputGroup + pair % kOutputGroup;
}

constexpr bool takes_rotary_head(int size) { return size % (2 * kVector) == 0; }
// A head's norm needs a tile of exactly its width.
constexpr bool takes_normed_head(int size) { return size == 64 || size == 128 || size == 256; }

// Arrays with a value a column are read a whole tile at a time: this many floats past their end must be
// readable.
constexpr int kConstantPadding = 256;

// A periodic residual's table must repeat itself for this many rows more, since a tile of it cannot wrap.
constexpr int kPeriodPadding = 256;

// Pair p is the columns i and i + head_size / 2 of head p / (head_size / 2), for V's heads too.
struct RotaryArgs {
  int head_size = 0;       // 0 for no rotation.
  int turned_columns = 0;  // Of Q and K.
  bool normed = false;
  float epsilon = 0;
  const float* turns = nullptr;  // For each product: whole turns from one place to the next.
  const TokenEntry* tokens = nullptr;
};

struct GemmArgs {
  Matrix in;         // Of 16 bits, unless it is `in_bytes.bytes`.
  Matrix weights;    // [products, in.columns], in `packed_row` order and the type of `in`.
  int products = 0;  // As many as `out` has columns, or whole groups of pairs.
  const float* bias = nullptr;
  const float* gain =
      nullptr;        // For each product: of the residual, or of its head's norm. Ones with no norm.
  ByteRows in_bytes;  // Optional, and not with the input's moments.
  const float* weight_scales = nullptr;  // With it: one a product.
  Activation activation = Activation::kNone;
  bool gated = false;  // Pair p is column p's gate and value.
  RotaryArgs rotary;

  Matrix residual;          // Optional.
  int residual_period = 0;  // If not 0, row r takes residual row r % period.
  // Optional: the residual's if there is one, else the input's. The norm's bias belongs in `bias`, so a
  // residual with moments cannot follow an activation.
  RowMoments moments;

  Matrix out;
  float2* out_moments = nullptr;  // Optional.
  // Optional, in place of `out`. Not by token, nor with a residual, rotation or an input scaled by block.
  Quantizer out_bytes;
  LiveCount rows;
  int likely_rows = 0;  // The tile shape is chosen for this many.
};

// On the launch's path.
void gemm(const Launch& launch, const GemmArgs& args);

}  // namespace fuseline::gpu
