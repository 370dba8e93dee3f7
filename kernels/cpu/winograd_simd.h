// The sums before and after the products of Winograd's convolution, for one line of a block. Their columns
// are a multiple of kMostLanes.
#pragma once

#include <array>

#include "kernels/cpu/simd.h"

namespace fuseline::cpu {

using FourRows = std::array<const float*, 4>;

// With t = first + sign * second, the rows of `out` become t0 - t2, t1 + t2, t2 - t1 and t1 - t3.
void spread_line(View out, const FourRows& first, const FourRows& second, float sign, int columns);

// left += sign * (m0 + m1 + m2), and right += sign * (m1 - m2 - m3).
void fold_line(float* left, float* right, const FourRows& m, float sign, int columns);

}  // namespace fuseline::cpu
