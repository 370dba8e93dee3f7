// The GEMM's tile shapes, and the choice among them.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "kernels/cuda/paths.h"
#include "kernels/cuda/sm80/gemm_kernel.cuh"
#include "kernels/gpu/gemm_question.h"

namespace fuseline::gpu::sm80 {

// A kernel, whose blocks take only kHeight rows each. That spreads a few rows over more multiprocessors.
template <typename Shape, int kHeight = Shape::kRows>
struct Variant {
  static int blocks(int rows, const GemmArgs& args) {
    return ceil_div(rows, kHeight) * ceil_div(args.products, Shape::kColumns);
  }

  static void run(const Launch& launch, const typename Shape::Args& args) {
    const Grid grid = {blocks(args.rows.most, args), Shape::kThreads, Shape::kSharedBytes};
    with_element<Shape>(launch, [&]<typename T>(T) {
      enqueue(launch, grid, gemm_kernel<T, Shape>, args, kHeight, launch.backwards);
    });
  }

  // Cycles, roughly, as fitted to BERT-base on an H100. For 128 bytes of each row, a block takes as long as
  // its products, or as its copies and its loads of fragments, which share one pipe. Its waits, its start and
  // its epilogue are mostly hidden if another block is there.
  static double cost(const Launch& launch, const GemmArgs& args) {
    if (!Shape::suits(args)) return tuning::Candidate::kNotApplicable;
    constexpr double kCyclesALoad = 3, kCyclesACopy = 7, kCyclesAWait = 250;
    // The GPUs with the least shared memory have half the tensor cores of an A100, or fewer.
    const double cycles_a_product = launch.shared_bytes > 128 * 1024 ? 2.4 : 4;
    const int rows = std::min(kHeight, round_up(args.likely_rows, 16));
    const int warps = std::min(rows / 16, 4);
    const double pipe = kCyclesALoad * 4 * warps * (Shape::kSquaresDown + Shape::kColumns / 16) +
                        kCyclesACopy * (rows + Shape::kColumns) / 4;
    const double products = cycles_a_product * warps * Shape::kSquaresDown * Shape::kColumns / 2;
    const int bytes = args.in.columns * args.in.element_bytes;
    const double busy = ceil_div(bytes, 128) * std::max(pipe, products);
    const double waits = ceil_div(bytes, Shape::kRowBytes) * kCyclesAWait;
    const double ends = 1500 + rows * Shape::kColumns / 6.0;

    const int more = ceil_div(blocks(args.likely_rows, args), launch.multiprocessors) - 1;
    const bool shares = 2 * (Shape::kSharedBytes + kReservedBytes) <= launch.shared_bytes;
    return busy + waits + ends + more * (shares ? busy + ends / 4 : busy + waits + ends);
  }

  static tuning::Candidate candidate(const Launch& launch, const GemmArgs& args) {
    return {std::to_string(kHeight) + 'x' + std::to_string(Shape::kColumns), cost(launch, args)};
  }
};

template <typename... Variants, typename Args>
void run_chosen(const Launch& launch, const Args& args) {
  const std::array candidates = {Variants::candidate(launch, args)...};
  std::array{Variants::run...}[launch.choose(gemm_question(args), candidates)](launch, args);
}

// Rows, columns, bytes of a row in a stage, stages. With 48 KiB, two blocks fit on any GPU.
template <Operands kOperands, Finish kFinish, typename... More>
void run_usual(const Launch& launch, const GemmArgs& args) {
  using Small = GemmShape<kOperands, kFinish, 64, 64, 128, 3>;
  using Large = GemmShape<kOperands, kFinish, 128, 128, 64, 3>;
  run_chosen<Variant<Small, 16>, Variant<Small, 32>, Variant<Small>, Variant<Large>, More...>(launch, args);
}

template <Operands kOperands>
void run_finish(const Launch& launch, const GemmArgs& args) {
  if (args.out_bytes && args.gated)
    return Variant<GemmShape<kOperands, Finish::kGatedToBytes, 64, 256, 64, 3>>::run(launch, args);
  if (args.out_bytes) {
    using Small = GemmShape<kOperands, Finish::kToBytes, 64, 128, 64, 4>;
    using Large = GemmShape<kOperands, Finish::kToBytes, 128, 128, 64, 3>;
    return run_chosen<Variant<Small, 32>, Variant<Small>, Variant<Large>>(launch, args);
  }
  if (args.gated) return run_usual<kOperands, Finish::kGated>(launch, args);
  if (args.rotary.head_size > 0) {
    using Widest = GemmShape<kOperands, Finish::kRotary, 64, 256, 64, 3>;
    return run_usual<kOperands, Finish::kRotary, Variant<Widest>>(launch, args);
  }
  run_usual<kOperands, Finish::kPlain>(launch, args);
}

}  // namespace fuseline::gpu::sm80
