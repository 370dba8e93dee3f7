// The GEMM's tile shapes, and the choice among them.
#include <algorithm>
#include <limits>

#include "kernels/cuda/sm90/gemm_kernel.cuh"

namespace fuseline::gpu::sm90 {
namespace {

template <typename Shape>
int cluster_tiles(int rows, int columns) {
  return ceil_div(rows, Shape::kRows * Shape::kCluster) * ceil_div(columns, Shape::kColumns);
}

template <typename Shape>
void run(const Launch& launch, const GemmArgs& args) {
  static_assert(Shape::kColumns <= kConstantPadding && Shape::kRows <= kPeriodPadding);
  constexpr int kSharedBytes = 228 * 1024;  // Of a multiprocessor. The system takes 1,024 for each block.
  const int tiles = cluster_tiles<Shape>(args.rows.most, args.products);
  const int likely_tiles = cluster_tiles<Shape>(args.likely_rows, args.products);
  // A lone block needs a deep ring to hide the latency of its loads.
  const int blocks_at_once = Shape::kConsumers == 1 && likely_tiles > launch.multiprocessors ? 2 : 1;
  const int in_rows = std::min(Shape::kRows, round_up(args.rows.most, 8));

  GemmSetup setup = {.in = tile_map(args.in, args.rows.most, in_rows),
                     .weights = tile_map(args.weights, round_up(args.products, kOutputGroup),
                                         Shape::kColumns / Shape::kCluster),
                     .stages_at = sizeof(GemmShared<Shape>),
                     .in_bytes = in_rows * kTileRowBytes,
                     .stage_bytes = (in_rows + Shape::kColumns) * kTileRowBytes,
                     .depth = ceil_div(args.in.columns, kTileColumns),
                     .backwards = launch.backwards};
  if (args.residual.data != nullptr) {
    const int rows = args.residual_period == 0 ? args.rows.most : args.residual_period + kPeriodPadding;
    setup.residual = tile_map(args.residual, rows, kSquare);
    setup.stages_at += kResidualSlots * kSquareBytes;
  }
  setup.stages =
      std::min((kSharedBytes / blocks_at_once - 1024 - setup.stages_at) / setup.stage_bytes, kMostStages);
  // No more than it can use, which leaves room for the next kernel's block to start beside it.
  const int clusters = std::min(tiles, launch.multiprocessors * blocks_at_once / Shape::kCluster);
  setup.stages = std::min(setup.stages, 1 + setup.depth * ceil_div(tiles, clusters));

  const Grid grid = {clusters * Shape::kCluster, Shape::kThreads,
                     setup.stages_at + setup.stages * setup.stage_bytes, Shape::kCluster};
  with_type(launch, [&]<typename T>(T) { enqueue(launch, grid, gemm_kernel<T, Shape>, setup, args); });
}

// Cycles, roughly, as fitted to BERT-base and MiniLM at 16 to 8,192 rows. A stage takes as long as its
// products or its loads from the L2 cache, whichever is longer, and loads cost power besides. The last tile's
// epilogue has nothing to hide under.
template <typename Shape>
double cost(const Launch& launch, const GemmArgs& args) {
  if (args.rotary.normed && args.rotary.head_size != Shape::kColumns)
    return std::numeric_limits<double>::max();
  constexpr double kLoadBytesACycle = 48;
  constexpr double kArea = Shape::kRows * Shape::kColumns;
  constexpr double kLoadBytes = (Shape::kRows + Shape::kColumns / Shape::kCluster) * kTileRowBytes;
  const int waves = ceil_div(cluster_tiles<Shape>(args.likely_rows, args.products),
                             launch.multiprocessors / Shape::kCluster);
  const double stage = std::max(kArea / 32, kLoadBytes / kLoadBytesACycle) + kLoadBytes / 64;
  const double start =
      Shape::kConsumers == 2 ? 1500 : 0;  // It cannot share a multiprocessor with the last kernel.
  return start + waves * ceil_div(args.in.columns, kTileColumns) * stage + kArea / 8;
}

struct Candidate {
  double (*cost)(const Launch&, const GemmArgs&);
  void (*run)(const Launch&, const GemmArgs&);
};

template <Finish kFinish, int... kParameters>
constexpr Candidate kShape = {cost<GemmShape<kFinish, kParameters...>>,
                              run<GemmShape<kFinish, kParameters...>>};

template <Finish kFinish>
void run_cheapest(const Launch& launch, const GemmArgs& args) {
  if constexpr (kFinish == Finish::kRotary) {
    if (args.rotary.normed && args.rotary.head_size == 256)
      return kShape<kFinish, 64, 256, 2, 2>.run(launch, args);
  }
  // Rows, columns, consumers, cluster.
  const std::initializer_list<Candidate> candidates = {
      kShape<kFinish, 64, 64, 1, 1>,
      kShape<kFinish, 64, 128, 1, 1>,
      kShape<kFinish, 128, 128, 2, 2>,
      kShape<kFinish, 128, 192, 2, 2>,
  };
  const auto cheaper = [&](const Candidate& a, const Candidate& b) {
    return a.cost(launch, args) < b.cost(launch, args);
  };
  std::min(candidates, cheaper).run(launch, args);
}

}  // namespace

void gemm(const Launch& launch, const GemmArgs& args) {
  if (args.gated) return run_cheapest<Finish::kGated>(launch, args);
  if (args.rotary.head_size > 0) return run_cheapest<Finish::kRotary>(launch, args);
  run_cheapest<Finish::kPlain>(launch, args);
}

}  // namespace fuseline::gpu::sm90
