// The GEMM's main loops: one tile's sums, from a ring of stages that all threads fill.
#pragma once

#include "kernels/cuda/sm80/gemm_shape.cuh"

namespace fuseline::gpu::sm80 {

template <typename Shape>
class Stages {
  using Rows = Panel<Shape::kRowBytes>;

 public:
  // Starts on the weights, which do not depend on the kernel before.
  __device__ Stages(const typename Shape::Args& args, const Region& region, uint32_t memory)
      : in_(Shape::input(args, region)),
        weights_(args.weights, region.origin.column, 0,
                 round_up(args.products, kOutputGroup) - region.origin.column, Shape::row_bytes(args)),
        first_(memory),
        stage_(last()),
        depth_(ceil_div<unsigned>(Shape::row_bytes(args), Shape::kRowBytes)),
        padded_(Shape::row_bytes(args) % kVectorBytes != 0 ? depth_ - 1 : -1),
        own_in_(Rows::move(Rows::down_first(), own_row() / 16 * 16, 0)),
        own_weights_(Shape::kInBytes + Rows::across_first()) {
#pragma unroll 1
    for (int k = 0; k < kAhead; ++k)
      weights_.copy(first_ + k * Shape::kStageBytes + Shape::kInBytes, 0, k * Shape::kRowBytes);
    // The compiler would work them out again for each stage.
    asm("" : "+r"(own_in_), "+r"(own_weights_));
  }

  __device__ void start_on_input() const {
#pragma unroll 1
    for (int k = 0; k < kAhead; ++k) {
      in_.copy(first_ + k * Shape::kStageBytes, 0, k * Shape::kRowBytes);
      commit_copies();
    }
  }

  // Waits for stage k, which is the next. The whole block calls it, and then `refill` for every part.
  __device__ void take(int k) {
    spent_ = stage_;
    stage_ = stage_ == last() ? first_ : stage_ + Shape::kStageBytes;
    wait_for_copies<kAhead - 1>();
    if (k == padded_) in_.clear_padding(stage_, k * Shape::kRowBytes);
    sync_warps();
  }

  // In parts between the products: a burst of copies would hold up the loads of fragments.
  __device__ void refill(int k, int part, int parts) const {
    in_.copy(spent_, 0, (k + kAhead) * Shape::kRowBytes, k + kAhead < depth_, part, parts);
    weights_.copy(spent_ + Shape::kInBytes, 0, (k + kAhead) * Shape::kRowBytes, k + kAhead < depth_, part,
                  parts);
    if (part + 1 == parts) commit_copies();
  }

  // Of the warp's rows in a square, or of 16 columns, at a step along the sum.
  __device__ void load_in(Fragment& to, int square, int step) const {
    load_fragment(to, Rows::move(stage_ + own_in_, square * kSquare, step));
  }
  __device__ void load_weights(Fragment& to, int column, int step) const {
    load_fragment(to, Rows::move(stage_ + own_weights_, column, step));
  }

  // For a warp with no live row, in place of all the products.
  __device__ void only_refill() {
#pragma unroll 1
    for (int k = 0; k < depth_; ++k) take(k), refill(k, 0, 1);
  }

  // After it, the memory is free.
  __device__ static void finish() {
    wait_for_copies<0>();
    __syncthreads();
  }

  __device__ int depth() const { return depth_; }

 private:
  static constexpr int kAhead = Shape::kStages - 1;
  __device__ uint32_t last() const { return first_ + kAhead * Shape::kStageBytes; }

  typename Shape::Input in_;
  PanelCopier<Shape::kRowBytes, Shape::kColumns, Shape::kThreads> weights_;
  uint32_t first_, stage_, spent_ = 0;
  int depth_;
  int padded_;  // The stage in which the rows end inside a vector, if they do. Weights have zeros there.
  uint32_t own_in_, own_weights_;
};

// A step's fragments are loaded during the products of the step before, across the ends of stages too.
template <typename Element, typename Shape, typename Sums>
__device__ __forceinline__ void multiply_tile(Stages<Shape>& stages, Sums& sums) {
  constexpr int kSteps = Panel<Shape::kRowBytes>::kSteps, kAcross = Shape::kColumns / 16;
  Fragment in[2][Shape::kSquaresDown], weights[kAcross];
  const auto multiply_column = [&](int step, int i) {
#pragma unroll
    for (int b = 0; b < Shape::kSquaresDown; ++b)
      multiply<Element>(sums[b] + 8 * i, in[step % 2][b], weights[i]);
  };
  const auto run_stage = [&](int k, bool is_first) {
    stages.take(k);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int b = 0; b < Shape::kSquaresDown; ++b) stages.load_in(in[step % 2][b], b, step);
#pragma unroll
      for (int i = 0; i < kAcross; ++i) {
        if (step > 0 || !is_first) multiply_column(step + 1, i);
        stages.load_weights(weights[i], 16 * i, step);
        stages.refill(k, step * kAcross + i, kSteps * kAcross);
      }
    }
  };
  clear(sums);
  run_stage(0, true);
#pragma unroll 1
  for (int k = 1; k < stages.depth(); ++k) run_stage(k, false);
#pragma unroll
  for (int i = 0; i < kAcross; ++i) multiply_column(kSteps - 1, i);
}

// The same where each stage has scales of its own, so that its integer sums must be scaled before the next
// stage's join them.
template <typename Shape>
__device__ __forceinline__ void multiply_blocks(const GemmArgs& args, Stages<Shape>& stages,
                                                const Region& region, TileSums<Shape>& sums) {
  constexpr int kSteps = Panel<Shape::kRowBytes>::kSteps;
  // A sum that starts from these bits ends as the float 1.5 * 2^23 + sum, which spares a slow conversion.
  constexpr int kBiasBits = 0x4B400000;
  float next[Shape::kSquaresDown][2];
  const auto load_scales = [&](int k) {
#pragma unroll
    for (int i = 0; i < 2 * Shape::kSquaresDown; ++i) {
      const int own = i / 2 * kSquare + own_row() + i % 2 * 8;
      next[i / 2][i % 2] =
          own < region.rows && k < stages.depth()
              ? load_fresh(args.in_bytes.scales + scale_index(region.origin.row + own, k, stages.depth()))
              : 0;
    }
  };
  load_scales(0);
  clear(sums);
#pragma unroll 1
  for (int k = 0; k < stages.depth(); ++k) {
    stages.take(k);
    float scales[Shape::kSquaresDown][2];
    memcpy(scales, next, sizeof(scales));
    load_scales(k + 1);
    Fragment in[Shape::kSquaresDown][kSteps];
#pragma unroll
    for (int i = 0; i < Shape::kSquaresDown * kSteps; ++i)
      stages.load_in(in[i / kSteps][i % kSteps], i / kSteps, i % kSteps);
#pragma unroll
    for (int column = 0; column < Shape::kColumns; column += 16) {
      Fragment weights[kSteps];
#pragma unroll
      for (int step = 0; step < kSteps; ++step) stages.load_weights(weights[step], column, step);
      stages.refill(k, column / 16, Shape::kColumns / 16);
#pragma unroll
      for (int b = 0; b < Shape::kSquaresDown; ++b) {
        int part[8];
#pragma unroll
        for (int& sum : part) sum = kBiasBits;
#pragma unroll
        for (int step = 0; step < kSteps; ++step) multiply<Int8>(part, in[b][step], weights[step]);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          float& sum = sums[b][column / 2 + i];
          sum = fmaf(__int_as_float(part[i]) - __int_as_float(kBiasBits), scales[b][i / 2 % 2], sum);
        }
      }
    }
  }
}

// With the loop that suits the operands.
template <typename T, typename Shape>
__device__ __forceinline__ void sum_tile(const GemmArgs& args, Stages<Shape>& stages, const Region& region,
                                         TileSums<Shape>& sums) {
  if (uniform(own_row()) >= region.rows) {
    clear(sums);
    stages.only_refill();
  } else if constexpr (Shape::kOperands == Operands::kHalves) {
    multiply_tile<T>(stages, sums);
  } else if constexpr (Shape::kByBlock) {
    multiply_blocks(args, stages, region, sums);
  } else {
    if constexpr (kHasFp8) {
      if (args.in_bytes.type == ByteType::kFp8) return multiply_tile<Fp8>(stages, sums);
    }
    int whole[Shape::kSquaresDown][Shape::kColumns / 2];
    multiply_tile<Int8>(stages, whole);
    convert_sums(whole, sums);
  }
}

}  // namespace fuseline::gpu::sm80
