// What follows a GEMM's products, as gpu/gemm.h defines it, for one row and 64 products at a time.
#pragma once

#include "kernels/gpu/activation.cuh"
#include "kernels/gpu/gemm.h"
#include "kernels/gpu/moments.cuh"
#include "kernels/hip/fragment.cuh"

namespace fuseline::gpu::amd {

// A wave's width. It holds both groups of a pair, and one part of a row's moments.
constexpr int kWaveColumns = 2 * kOutputGroup;
constexpr int kRuns = kWaveColumns / kSpan;  // That a lane has of a row.
static_assert(kWaveColumns == kMomentColumns);

// A lane's share of them. All lanes of a wave call each method, whether their row is live or not.
template <typename T>
class Strip {
 public:
  // Adds the bias, after dividing by the input row's deviation.
  __device__ Strip(const GemmArgs& args, const Sums (&sums)[kRuns], int row, int rows, int first_column)
      : args_(args), row_(min(row, rows - 1)), live_(row < rows), first_column_(first_column) {
    const bool has_residual = args.residual.data != nullptr;
    norm_ = standardizer_of(args.moments, row_, has_residual ? args.out.columns : args.in.columns);
    const float scale = has_residual ? 1 : norm_.scale;
    with_constants<kRuns>(args.bias,
                          [&](int r, int i, float bias) { v_[r][i] = fmaf(sums[r][i], scale, bias); });
  }

  __device__ void store_plain() {
    apply<kRuns>(args_.activation);
    if (args_.residual.data != nullptr) add_residual();
#pragma unroll
    for (int r = 0; r < kRuns; ++r) store(r, column(r));
    if (args_.out_moments != nullptr) store_moments();
  }

  __device__ void store_gated() {
    apply<kPairs>(args_.activation);
    for_each<kPairs>([&](int r, int i) { v_[r][i] *= v_[r + kPairs][i]; });
#pragma unroll
    for (int r = 0; r < kPairs; ++r) store(r, pair(r));
  }

  __device__ float sum_of_squares(float centre = 0) const {
    float squares = 0;
    for_each<kRuns>([&](int r, int i) { squares = fmaf(v_[r][i] - centre, v_[r][i] - centre, squares); });
    return line_sum(squares);
  }

  // For a head with a norm, `head_squares` is the sum of its strips' `sum_of_squares`.
  __device__ void store_rotated(float head_squares) {
    const RotaryArgs& rotary = args_.rotary;
    if (first_column_ < rotary.turned_columns) {
      if (rotary.normed) {
        const float scale = rsqrtf(head_squares / rotary.head_size + rotary.epsilon);
        with_constants<kRuns>(args_.gain, [&](int r, int i, float gain) { v_[r][i] *= gain * scale; });
      }
      const float place = rotary.tokens[row_].place;
      with_constants<kPairs>(rotary.turns, [&](int r, int i, float turns) {
        rotate(v_[r][i], v_[r + kPairs][i], place, turns);
      });
    }
    const int half = rotary.head_size / 2;
#pragma unroll
    for (int r = 0; r < kPairs; ++r) {
      const int to = pair(r) + pair(r) / half * half;
      store(r, to);
      store(r + kPairs, to + half);
    }
  }

 private:
  static constexpr int kPairs = kRuns / 2;  // Run r is paired with run r + kPairs.

  __device__ int column(int run) const { return first_column_ + run * kSpan + own_run(); }
  __device__ int pair(int run) const { return column(run) - first_column_ / 2; }

  template <int kCount, typename Body>
  __device__ static void for_each(Body body) {
#pragma unroll
    for (int i = 0; i < kCount * kVector; ++i) body(i / kVector, i % kVector);
  }

  template <int kCount, typename Body>
  __device__ void with_constants(const float* by_product, Body body) const {
#pragma unroll
    for (int r = 0; r < kCount; ++r) {
      float constants[kVector];
      load_constants(by_product + column(r), constants);
#pragma unroll
      for (int i = 0; i < kVector; ++i) body(r, i, constants[i]);
    }
  }

  template <int kCount>
  __device__ void apply(Activation activation) {
    activate(activation,
             [&](auto function) { for_each<kCount>([&](int r, int i) { v_[r][i] = function(v_[r][i]); }); });
  }

  __device__ void add_residual() {
    const int row = args_.residual_period > 0 ? row_ % args_.residual_period : row_;
    float x[kRuns][kVector];
#pragma unroll
    for (int r = 0; r < kRuns; ++r)
      unpack<T>(column(r) < args_.out.columns ? *vector_at(args_.residual, row, column(r)) : uint4{}, x[r]);
    with_constants<kRuns>(args_.gain, [&](int r, int i, float gain) {
      v_[r][i] = fmaf(fmaf(x[r][i], norm_.scale, norm_.shift), gain, v_[r][i]);
    });
  }

  __device__ void store(int run, int column) const {
    if (live_ && column < args_.out.columns) *vector_at(args_.out, row_, column) = pack<T>(v_[run]);
  }

  __device__ void store_moments() const {
    float total = 0;
    for_each<kRuns>([&](int r, int i) { total += v_[r][i]; });
    const float mean = line_sum(total) / kMomentColumns;
    const float squares = sum_of_squares(mean);
    if (live_ && own_run() == 0 && first_column_ < args_.out.columns) {
      args_.out_moments[moment_index(row_, first_column_ / kMomentColumns,
                                     args_.out.columns / kMomentColumns)] = float2{mean, squares};
    }
  }

  const GemmArgs& args_;
  int row_;
  bool live_;
  int first_column_;
  Standardizer norm_;  // Of the residual if there is one, else of the input.
  float v_[kRuns][kVector];
};

}  // namespace fuseline::gpu::amd
