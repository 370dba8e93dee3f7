// The vectorised loops of an int8 product, each on one thread.
//
// Both ways to multiply give each group's dot product plus a surplus, which is a sum of one term that depends
// on the row alone and one that depends on the column alone. All of that is exact, so they give the same
// bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/gemm.h"
#include "kernels/cpu/simd.h"

namespace fuseline::cpu {

// A group's depth and a panel's columns are padded with zeros to a multiple of this.
inline constexpr int kBytePadding = 32;

// How a quantised value q is held.
enum class Held : uint8_t {
  kUnsigned,  // q + 128 in a byte, for oneDNN.
  kWide,      // q in 16 bits, for `multiply_wide`.
};

struct RowGroup {
  float scale = 0;
  int32_t surplus = 0;
};

// A quantised input. Each row holds its values, and then a `RowGroup` for each group.
struct ByteRows {
  Held held = Held::kWide;
  int groups = 0;
  int depth = 0;  // Of a group.
  std::byte* data = nullptr;

  int64_t group_bytes() const { return int64_t{depth} * (held == Held::kWide ? 2 : 1); }
  // An odd number of cache lines, so that rows do not crowd into a few of the cache's sets.
  int64_t stride() const {
    return (groups * (group_bytes() + int64_t{sizeof(RowGroup)}) + 63) / 64 * 64 | 64;
  }
  std::byte* row(int64_t index) const { return data + index * stride(); }
  RowGroup* groups_of(int64_t index) const {
    return reinterpret_cast<RowGroup*>(row(index) + groups * group_bytes());
  }
  ByteRows from(int64_t first) const { return {held, groups, depth, row(first)}; }
};

// What turns a panel's sums into its results.
struct ColumnTerms {
  int columns = 0;
  int padded = 0;                      // The length of each of these rows.
  const int32_t* surpluses = nullptr;  // A row a group.
  const float* scales = nullptr;
  const float* bias = nullptr;
};

// Fills the first row of `out` from x, which has as many columns as `how`.
void quantize_row(const ByteRows& out, const float* x, const Quantization& how);

// Takes one group's sums[rows, terms.padded] into `out`. Groups must come in order; after the last, `out`
// holds the results.
void add_group(View out, int rows, const int32_t* sums, const ByteRows& in, const ColumnTerms& terms,
               int group);

// How many columns `multiply_wide` takes at a time. It divides kBytePadding.
int strip_columns();

// `ByteGemm::multiply` for `Held::kWide`. `weights` are [strips, depth / 2, strip_columns(), 2]. The surplus
// of a row, or of a column's weights, is x[0] * x[2] + x[1] * x[3], summed over its fours.
void multiply_wide(const GemmShape& shape, const std::byte* in, const int8_t* weights, int32_t* sums,
                   int rows);

}  // namespace fuseline::cpu
