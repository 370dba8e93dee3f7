// Chooses among tile shapes, and launches the GEMM with one.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "kernels/cuda/paths.h"
#include "kernels/cuda/sm90/gemm_kernel.cuh"
#include "kernels/gpu/gemm_question.h"

namespace fuseline::gpu::sm90 {

template <typename Shape>
int cluster_tiles(int rows, int columns) {
  return ceil_div(rows, Shape::kRows * Shape::kCluster) * ceil_div(columns, Shape::kColumns);
}

template <typename Shape>
void run(const Launch& launch, const typename Shape::Args& args) {
  constexpr int kSharedBytes = 228 * 1024;  // Of a multiprocessor.
  const int tiles = cluster_tiles<Shape>(args.rows.most, args.products);
  const int likely_tiles = cluster_tiles<Shape>(args.likely_rows, args.products);
  // A lone block needs a deep ring to hide the latency of its loads.
  const int blocks_at_once = Shape::kSmall && likely_tiles > launch.multiprocessors ? 2 : 1;
  const int in_rows = Shape::kTeam > 1 ? Shape::kRows : std::min(Shape::kRows, round_up(args.rows.most, 8));

  GemmSetup setup = {.in = Shape::Input::map(args, in_rows),
                     .weights = tile_map(args.weights, round_up(args.products, kOutputGroup),
                                         Shape::kColumns / Shape::kCluster),
                     .stages_at = sizeof(GemmShared<Shape>),
                     .in_bytes = in_rows * kTileRowBytes,
                     .stage_bytes = (in_rows + Shape::kColumns) * kTileRowBytes,
                     .depth = Shape::Input::depth(args),
                     .backwards = launch.backwards};
  if (args.residual.data != nullptr) {
    const int rows = args.residual_period == 0 ? args.rows.most : args.residual_period + kPeriodPadding;
    setup.residual = tile_map(args.residual, rows, kSquare);
    setup.stages_at += Shape::kResidualSlots * kSquareBytes;
  }
  setup.stages =
      std::min((kSharedBytes / blocks_at_once - kReservedBytes - setup.stages_at) / setup.stage_bytes,
               Shape::kStagesAtMost);
  // No more than it can use, which leaves room for the next kernel's block to start beside it.
  const int clusters = std::min(tiles, launch.multiprocessors * blocks_at_once / Shape::kCluster);
  setup.stages = std::min(setup.stages, 1 + setup.depth * ceil_div(tiles, clusters));

  const Grid grid = {clusters * Shape::kCluster, Shape::kThreads,
                     setup.stages_at + setup.stages * setup.stage_bytes, Shape::kCluster};
  with_element<Shape>(launch,
                      [&]<typename T>(T) { enqueue(launch, grid, gemm_kernel<T, Shape>, setup, args); });
}

// Cycles, roughly, as fitted to BERT-base and MiniLM at 16 to 8,192 rows. A stage takes as long as its
// products or its loads from the L2 cache, whichever is longer, and loads cost power besides. The last tile's
// epilogue has nothing to hide under.
template <typename Shape>
double cost(const Launch& launch, const typename Shape::Args& args) {
  if (!Shape::suits(args)) return tuning::Candidate::kNotApplicable;
  constexpr double kLoadBytesACycle = 48;
  constexpr double kArea = Shape::kRows * Shape::kColumns;
  constexpr double kLoadBytes = (Shape::kRows + Shape::kColumns / Shape::kCluster) * kTileRowBytes;
  const int waves = ceil_div(cluster_tiles<Shape>(args.likely_rows, args.products),
                             launch.multiprocessors / Shape::kCluster);
  const double stage = std::max(kArea / 32, kLoadBytes / kLoadBytesACycle) + kLoadBytes / 64;
  const double start = Shape::kSmall ? 0 : 1500;  // It cannot share a multiprocessor with the last kernel.
  return start + waves * Shape::Input::depth(args) * stage + kArea / 8;
}

template <typename... Shapes, typename Args>
void run_chosen(const Launch& launch, const Args& args) {
  const std::array candidates = {tuning::Candidate{
      std::to_string(Shapes::kRows) + 'x' + std::to_string(Shapes::kColumns), cost<Shapes>(launch, args)}...};
  std::array{run<Shapes>...}[launch.choose(gemm_question(args), candidates)](launch, args);
}

template <Operands kOperands>
void run_to_bytes(const Launch& launch, const GemmArgs& args) {
  if (args.gated) return run<GemmShape<kOperands, Finish::kGatedToBytes, 64, 256, 2, 2>>(launch, args);
  run_chosen<GemmShape<kOperands, Finish::kToBytes, 64, 128, 1, 1>,
             GemmShape<kOperands, Finish::kToBytes, 128, 128, 2, 2, 2>>(launch, args);
}

}  // namespace fuseline::gpu::sm90
