// The vectorised loops, each on one thread. Highway picks the instruction set at run time.
#pragma once

#include <cstdint>

#include "kernels/include/linear.h"

namespace fuseline::cpu {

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

// x = max(x, other), where NaN wins.
void max_row(float* x, const float* other, int columns);

// x = activation(x)
void activate_row(float* x, int columns, Activation activation);

// LayerNorm, in place.
void normalize_row(float* x, const float* gain, const float* bias, int columns, float epsilon);

// One head's attention for some of a sequence's queries.
struct HeadTask {
  View q;  // [queries, size]
  View k;  // [keys, size]
  View v;
  View out;
  int queries = 0;
  int keys = 0;
  int size = 0;
  float scale = 0;

  // The queries taken at once are two vectors of at most 16 lanes.
  static constexpr int kMostLanes = 16;

  // A multiple of a cache line.
  static int64_t scratch_floats(int64_t keys, int64_t size) {
    return ((keys + 2 * size + 8) * 2 + (2 * keys * size + kMostLanes - 1) / kMostLanes) * kMostLanes;
  }
};

// `scratch` is aligned to a cache line.
void attend(const HeadTask& task, float* scratch);

}  // namespace fuseline::cpu
