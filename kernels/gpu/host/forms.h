// How each of a pass's values is held on the device.
#pragma once

#include <vector>

#include "kernels/include/pass.h"

namespace fuseline::gpu {

struct Form {
  int owner = 0;  // The value whose memory holds it: itself, or the input of a `Norm` that runs no kernel.
  // If set, the memory holds the rows before this norm, and every reader applies it. Points into the pass.
  const NormWeights* pending = nullptr;
  bool has_moments = false;  // Its GEMM also stores each row's moments.
  int measured_by = -1;      // Or else this step does, its first reader, as it quantises the rows.
  int bytes_for = -1;        // Its kernel also stores it as the input of this step, an 8-bit product.
  bool only_bytes = false;   // And nothing reads those columns in 16 bits.
};

// The step's op if that is an 8-bit product, or else null.
const Linear* byte_product(const Step& step);

// One a step. A norm is left pending wherever the GEMM before it and all its readers can take it over. An
// 8-bit product whose input is not stored for it runs a kernel first, which also applies a pending norm.
std::vector<Form> choose_forms(const Pass& pass);

}  // namespace fuseline::gpu
