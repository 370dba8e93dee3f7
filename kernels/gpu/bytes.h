// The input of an 8-bit product on the device, as kernels/include/quantization.h defines it.
#pragma once

#include "kernels/gpu/launch.h"
#include "kernels/include/quantization.h"

namespace fuseline::gpu {

// Scales lie as [rows / kScaleRows, groups, kScaleRows], so that a tile's scales for one block are one copy.
constexpr int kScaleRows = 64;

constexpr unsigned scale_index(unsigned row, unsigned group, unsigned groups) {
  return (row / kScaleRows * groups + group) * kScaleRows + row % kScaleRows;
}

constexpr int scale_groups(Scales kind, int columns) {
  return kind == Scales::kBlock ? ceil_div(columns, kScaleBlock) : kind == Scales::kToken ? 1 : 0;
}

// Absent without data.
struct ByteRows {
  Matrix bytes;
  float* scales = nullptr;  // Null if they are calibrated.
  ByteType type = ByteType::kInt8;
  Scales kind = Scales::kCalibrated;

  constexpr explicit operator bool() const { return bytes.data != nullptr; }
};

// Has a kernel store its result as bytes.
struct Quantizer : ByteRows {
  const float* factors = nullptr;  // A norm's kernel needs neither, if its gain and bias include them.
  const float* offsets = nullptr;
};

}  // namespace fuseline::gpu
