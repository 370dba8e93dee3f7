// The matrices that ops pass to each other, and the parameters that several ops share.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/tensor.h"

namespace fuseline {

// What a value has one row for. Tokens are packed: sequence after sequence, with no padding. From
// kFirstGrid on, each number stands for the pixels of pictures at another size: see `Pass::grids`.
enum class Rows : uint8_t { kTokens, kSequences, kFirstGrid };

struct PictureSize {
  int width = 0;
  int height = 0;

  int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const PictureSize&) const = default;
};

// A handle to an op's result, or to a range of its columns. It means something only in its own pass.
struct Value {
  int id = -1;  // The index of the step that makes it.
  int first_column = 0;
  int columns = 0;
  Rows rows = Rows::kTokens;

  explicit operator bool() const { return id >= 0; }

  Value slice(int first, int count) const { return {id, first_column + first, count, rows}; }

  // Equal column ranges, left to right.
  template <int kParts>
  std::array<Value, kParts> split() const {
    std::array<Value, kParts> parts;
    for (int i = 0; i < kParts; ++i) parts[i] = slice(i * (columns / kParts), columns / kParts);
    return parts;
  }
};

enum class NormKind : uint8_t {
  kLayer,  // (x - mean) / sqrt(variance + epsilon) * gain + bias, with the biased variance.
  kRms,    // x / sqrt(mean of squares + epsilon) * gain + bias
  kGemma,  // As kRms, with 1 + gain. That sum is never rounded to 16 bits.
};

// A norm over a row.
struct NormWeights {
  Tensor gain;  // [1, columns]
  Tensor bias;  // [1, columns]; optional.
  float epsilon = 1e-5F;
  NormKind kind = NormKind::kLayer;

  explicit operator bool() const { return static_cast<bool>(gain); }
  bool subtracts_mean() const { return kind == NormKind::kLayer; }

  // What multiplies each column, and what is added to it, whatever the kind.
  std::vector<float> factors() const;
  std::vector<float> offsets() const;
};

}  // namespace fuseline
