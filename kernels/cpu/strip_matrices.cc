#include "kernels/cpu/strip_matrices.h"

#include <array>

#include "kernels/cpu/instruction_sets.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/strip_matrices.cc"
#include <hwy/foreach_target.h>
// This must follow it.
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fuseline::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMostRows = 6;  // Their sums fill 12 of AVX2's 16 registers.

int strip_width() { return 2 * lanes(); }

struct Strip {
  const float* weights;  // [depth + 1, strip_width()]; the last row is the bias.
  int depth;
  int columns;
  const std::byte* ahead;  // What to fetch meanwhile, and how many bytes of it for each input.
  int64_t pace;
};

template <int kRows>
void multiply_rows(const Strip strip, View in, View out) {
  std::array<Vector, kRows> left, right;
  left.fill(hn::Zero(kTag));
  right.fill(hn::Zero(kTag));
  const float* weights = strip.weights;
  const std::byte* ahead = strip.ahead;
  for (int64_t d = 0; d < strip.depth; ++d, weights += strip_width(), ahead += strip.pace) {
    for (int line = 0; line < strip_width(); line += kMostLanes)
      __builtin_prefetch(ahead + line * sizeof(float), 0, 2);
    const Vector first = hn::Load(kTag, weights);
    const Vector second = hn::Load(kTag, weights + lanes());
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Vector factor = splat(in.row(r)[d]);
      left[r] = hn::MulAdd(factor, first, left[r]);
      right[r] = hn::MulAdd(factor, second, right[r]);
    }
  }
  const auto store = [&](Vector sum, int r, int column) HWY_ATTR {
    sum = hn::Add(sum, hn::Load(kTag, weights + column));
    if (column + lanes() <= strip.columns) {
      hn::StoreU(sum, kTag, out.row(r) + column);
    } else if (column < strip.columns) {
      hn::StoreN(sum, kTag, out.row(r) + column, strip.columns - column);
    }
  };
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    store(left[r], r, 0);
    store(right[r], r, lanes());
  }
}

void multiply_strips(View in, int rows, int depth, const float* weights, int columns, View out) {
  constexpr std::array kByRows{multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
                               multiply_rows<4>, multiply_rows<5>, multiply_rows<kMostRows>};
  const int groups = (rows + kMostRows - 1) / kMostRows;
  const int64_t pace = strip_width() * int64_t{sizeof(float)} / groups;
  for (int column = 0; column < columns; column += strip_width()) {
    const float* next = weights + (depth + int64_t{1}) * strip_width();
    Strip strip{weights, depth, columns - column, reinterpret_cast<const std::byte*>(next), pace};
    for (int group = 0; group < groups; ++group, strip.ahead += pace * depth) {
      const int first = rows * group / groups;
      kByRows[rows * (group + 1) / groups - first - 1](strip, in.at(first, 0), out.at(first, column));
    }
    weights = next;
  }
}

}  // namespace
}  // namespace fuseline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fuseline::cpu {

HWY_EXPORT(strip_width);
HWY_EXPORT(multiply_strips);

StripMatrices::StripMatrices(int depth, std::span<const int> outputs)
    : depth_(depth),
      width_(HWY_DYNAMIC_DISPATCH(strip_width)()),
      multiply_(HWY_DYNAMIC_POINTER(multiply_strips)) {
  int64_t floats = 0;
  for (const int count : outputs) {
    matrices_.push_back({count, floats});
    floats += (count + width_ - 1) / width_ * strip_floats();
  }
  // The strip after the last is only ever prefetched.
  weights_ = Buffer((floats + strip_floats()) * sizeof(float));
}

void StripMatrices::pack(size_t matrix, View weights, const float* bias) {
  const auto [outputs, offset] = matrices_[matrix];
  for (int c = 0; c < outputs; ++c) {
    const View column{weights_.floats() + offset + c / width_ * strip_floats() + c % width_, width_};
    for (int d = 0; d < depth_; ++d) *column.row(d) = weights.row(c)[d];
    *column.row(depth_) = bias[c];
  }
}

}  // namespace fuseline::cpu
#endif
