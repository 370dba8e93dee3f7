// From what a product's input looked like to the factors and offsets of its `Quantization`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/include/linear.h"

namespace fuseline {

// Of the rows seen so far.
struct ColumnStatistics {
  explicit ColumnStatistics(int columns);
  // What some thousands of rows of such numbers would give.
  static ColumnStatistics standard_normal(int columns);

  void add(std::span<const float> matrix);

  bool finite() const;
  float mean(size_t column) const { return static_cast<float>(sums[column] / static_cast<double>(rows)); }

  int64_t rows = 0;
  std::vector<float> lows;
  std::vector<float> highs;
  std::vector<double> sums;
};

// Centres each column on its mean, and shares its range evenly between the input and the weights, as
// SmoothQuant does (Xiao et al., 2023). `input` is finite, and has seen a row.
Quantization smooth(const Linear& op, const ColumnStatistics& input, ByteType type, Scales scales);

}  // namespace fuseline
