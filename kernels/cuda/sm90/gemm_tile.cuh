// What a warpgroup does to its output tile before and after the products. Nothing passes through shared memory:
// bias and residual become the sums' first values, and results go from registers straight to their rows.
#pragma once

#include "kernels/cuda/sm90/gemm.h"
#include "kernels/cuda/sm90/ptx.cuh"

namespace fuseline::gpu::sm90 {

__device__ __forceinline__ float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// x/2 (1 + tanh(x p(x^2))). With p of second degree this is within 2.6e-5 of the erf form, at a third of its cost.
struct Gelu {
  float c0, c1, c2;

  __device__ static Gelu of(Activation kind) {
    return kind == Activation::kGelu ? Gelu{0.79750788F, 0.037005646F, -0.00035151679F}
                                     : Gelu{0.79788456F, 0.035677408F, 0};
  }
  __device__ float argument(float x) const {
    const float square = fminf(x * x, 50.0F);  // The fit turns back further out, where tanh is already 1.
    return x * fmaf(square, fmaf(square, c2, c1), c0);
  }
  __device__ static float from_tanh(float x, float tanh) { return fmaf(0.5F * x, tanh, 0.5F * x); }
  __device__ float operator()(float x) const { return from_tanh(x, fast_tanh(argument(x))); }
};

// A tile of kBlocks * 64 rows. Each thread has kRows rows, and in each of them 8 columns of every group of 32.
template <typename T, int kBlocks, int kColumns>
class GemmTile {
 public:
  float sums[kBlocks][kColumns / 2];

  __device__ GemmTile(const GemmArgs& args, int live_rows, int first_row, int first_column)
      : args_(args),
        live_rows_(live_rows),
        row_(first_row + threadIdx.x % kWarpgroup / kLanes * 16 + threadIdx.x % kLanes / 4),
        column_(first_column + threadIdx.x % 4 * kVector) {}

  __device__ void prefetch_constants() const {
    const int group = threadIdx.x % kLanes / 4;
    if (group >= kGroups) return;
    prefetch_line(args_.bias + column(group));
    if (args_.residual.data != nullptr) prefetch_line(args_.residual_gain + column(group));
  }

  __device__ void start() {
    if (args_.residual.data != nullptr && args_.activation == Activation::kNone) {
      start_from_residual();
    } else {
      start_from_bias();
    }
  }

  __device__ void finish() {
    const Activation activation = args_.activation;
    if (activation == Activation::kNone) {
      store([&](int r, int g, float (&v)[kVector]) {
#pragma unroll
        for (int i = 0; i < kVector; ++i) sum(r, g, i) = v[i];
      });
      if (args_.out_moments != nullptr) store_moments();
    } else if (activation == Activation::kGelu && args_.residual.data == nullptr) {
      store([](int, int, float (&v)[kVector]) {
#pragma unroll
        for (float& x : v) x = Gelu::of(Activation::kGelu)(x);
      });
    } else {
      const uint4* residual = nullptr;
      store([&](int r, int g, float (&v)[kVector]) {
        if (g == 0) residual = residual_row(r);
        activate_and_add(residual, g, v);
      });
    }
  }

 private:
  static constexpr int kRows = 2 * kBlocks;
  static constexpr int kGroups = kColumns / kOutputGroup;

  struct Spread {
    float mean = 0;
    float variance = 1;  // With epsilon.
  };

  __device__ float& sum(int r, int g, int i) { return sums[r / 2][16 * g + i / 2 * 4 + r % 2 * 2 + i % 2]; }
  __device__ int row(int r) const { return row_ + r / 2 * 64 + r % 2 * 8; }
  __device__ int column(int g) const { return column_ + g * kOutputGroup; }
  // Loads for a row outside the matrix take one inside; their results are never stored.
  __device__ int row_inside(int r) const { return min(row(r), live_rows_ - 1); }

  __device__ const uint4* residual_row(int r) const {
    return vector_at(args_.residual, args_.residual_period == 0 ? row_inside(r) : row(r) % args_.residual_period,
                     column_);
  }
  __device__ uint4 load_group(const uint4* row, int g) const {
    return load_if(args_.residual.data != nullptr && column(g) < args_.out.columns, row + g * (kOutputGroup / kVector));
  }

  // Merges each row's parts. The four threads that share a row take every fourth.
  __device__ void load_spreads(const RowMoments& moments, int columns, Spread (&spreads)[kRows]) const {
    if (moments.parts == nullptr) return;
    constexpr int kShare = kMostMomentParts / 4;
    const int count = columns / kMomentColumns;
    const int first = threadIdx.x % 4;
    const float share = __fdividef(1, count);
    float2 parts[kRows][kShare];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int i = 0; i < kShare; ++i) {
        const int part = first + 4 * i;
        parts[r][i] = part < count ? load_fresh(moments.parts + row_inside(r) * count + part) : float2{};
      }
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float means = 0;
#pragma unroll
      for (const float2& part : parts[r]) means += part.x;
      const float mean = __fmul_rn(lane_sum<4>(means), share);
      float variances = 0;
#pragma unroll
      for (int i = 0; i < kShare; ++i) {
        const float offset = first + 4 * i < count ? parts[r][i].x - mean : 0.0F;
        variances += fmaf(offset, offset, parts[r][i].y * (1.0F / kMomentColumns));
      }
      spreads[r] = {mean, fmaf(lane_sum<4>(variances), share, moments.epsilon)};
    }
  }

  // The sums are divided by the input's deviation at the end, so the bias goes in multiplied by it.
  __device__ void start_from_bias() {
    float bias[kGroups][kVector];
#pragma unroll
    for (int g = 0; g < kGroups; ++g) load_constants(args_.bias + column(g), bias[g]);
    Spread spreads[kRows];
    load_spreads(args_.in_moments, args_.in.columns, spreads);
#pragma unroll
    for (int r = 0; r < kRows; ++r) scale_[r] = rsqrtf(spreads[r].variance);
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
#pragma unroll
        for (int i = 0; i < kVector; ++i) sum(r, g, i) = bias[g][i] * (spreads[r].variance * scale_[r]);
      }
    }
  }

  __device__ void start_from_residual() {
    uint4 packed[kGroups][kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const uint4* from = residual_row(r);
#pragma unroll
      for (int g = 0; g < kGroups; ++g) packed[g][r] = load_group(from, g);
    }
    Spread spreads[kRows];
    load_spreads(args_.residual_moments, args_.out.columns, spreads);
    float scale[kRows], shift[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      scale[r] = rsqrtf(spreads[r].variance);
      shift[r] = -spreads[r].mean * scale[r];
      scale_[r] = 1;
    }
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      float gain[kVector], bias[kVector];
      load_constants(args_.residual_gain + column(g), gain);
      load_constants(args_.bias + column(g), bias);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        float v[kVector];
        unpack<T>(packed[g][r], v);
#pragma unroll
        for (int i = 0; i < kVector; ++i) sum(r, g, i) = fmaf(fmaf(v[i], scale[r], shift[r]), gain[i], bias[i]);
      }
    }
  }

  // Any activation, and a residual after it.
  __device__ void activate_and_add(const uint4* residual_row, int g, float (&v)[kVector]) const {
    float residual[kVector];
    unpack<T>(load_group(residual_row, g), residual);
    const Activation kind = args_.activation;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      // Selections, not branches, which would be repeated for every element.
      const float argument = Gelu::of(kind).argument(v[i]);
      const float tanh = fast_tanh(kind == Activation::kTanh ? v[i] : argument);
      const float gelu = Gelu::from_tanh(v[i], kind == Activation::kRelu ? copysignf(1, v[i]) : tanh);
      v[i] = residual[i] + (kind == Activation::kTanh ? tanh : gelu);
    }
  }

  template <typename Change>
  __device__ void store(Change change) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      uint4* out = vector_at(args_.out, row(r), column_);
#pragma unroll
      for (int g = 0; g < kGroups; ++g) {
        float v[kVector];
#pragma unroll
        for (int i = 0; i < kVector; ++i) v[i] = __fmul_rn(sum(r, g, i), scale_[r]);
        change(r, g, v);
        store_if(row(r) < live_rows_ && column(g) < args_.out.columns, out + g * (kOutputGroup / kVector), pack<T>(v));
      }
    }
  }

  __device__ void store_moments() {
    constexpr int kShare = kMomentColumns / 4;
    const int count = args_.out.columns / kMomentColumns;
    const int quarter = threadIdx.x % 4;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float2 mine = {};  // Thread q of the row's four stores part q.
#pragma unroll
      for (int part = 0; part < kColumns / kMomentColumns; ++part) {
        float total = 0;
#pragma unroll
        for (int i = 0; i < kShare; ++i) total += sum(r, 2 * part + i / kVector, i % kVector);
        const float mean = __fmul_rn(lane_sum<4>(total), 1.0F / kMomentColumns);
        float squares = 0;
#pragma unroll
        for (int i = 0; i < kShare; ++i) {
          const float offset = sum(r, 2 * part + i / kVector, i % kVector) - mean;
          squares = fmaf(offset, offset, squares);
        }
        squares = lane_sum<4>(squares);
        if (part == quarter) mine = {mean, squares};
      }
      const int part = column_ / kMomentColumns + quarter;
      if (row(r) < live_rows_ && quarter < kColumns / kMomentColumns && part < count) {
        args_.out_moments[row(r) * count + part] = mine;
      }
    }
  }

  const GemmArgs& args_;
  const int live_rows_;
  const int row_;
  const int column_;
  float scale_[kRows];
};

}  // namespace fuseline::gpu::sm90
