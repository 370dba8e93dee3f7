// The GEMM's tile shapes, and the choice among them.
#include <algorithm>

#include "kernels/cuda/sm90/gemm_kernel.cuh"

namespace fuseline::gpu::sm90 {
namespace {

template <typename Shape>
int cluster_tiles(int rows, int columns) {
  return ceil_div(rows, Shape::kRows * Shape::kCluster) * ceil_div(columns, Shape::kColumns);
}

template <typename Shape>
void run(const Launch& launch, const GemmArgs& args) {
  static_assert(Shape::kColumns <= kConstantPadding);
  const CUtensorMap in = tile_map(args.in, args.rows.most, Shape::kRows);
  const CUtensorMap weights =
      tile_map(args.weights, round_up(args.out.columns, kOutputGroup), Shape::kColumns / Shape::kCluster);
  const int clusters = std::min(cluster_tiles<Shape>(args.rows.most, args.out.columns),
                                launch.multiprocessors * Shape::kBlocksAtOnce / Shape::kCluster);
  const Grid grid = {clusters * Shape::kCluster, Shape::kThreads, Shape::kSharedBytes, Shape::kCluster};
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, grid, gemm_kernel<T, Shape>, in, weights, args, launch.backwards);
  });
}

// Cycles, roughly. A stage takes as long as its products or its loads from the L2 cache, whichever is longer,
// and the last tile's epilogue has nothing to hide under.
template <typename Shape>
double cost(const Launch& launch, const GemmArgs& args) {
  constexpr double kLoadBytesACycle = 48;
  constexpr double kArea = Shape::kRows * Shape::kColumns;
  constexpr double kLoadBytes = (Shape::kRows + Shape::kColumns / Shape::kCluster) * kTileRowBytes;
  const int waves =
      ceil_div(cluster_tiles<Shape>(args.likely_rows, args.out.columns), launch.multiprocessors / Shape::kCluster);
  const double stage = std::max(kArea / 32, kLoadBytes / kLoadBytesACycle) + kLoadBytes / 512;
  const double start = Shape::kConsumers == 2 ? 1500 : 0;  // It cannot share a multiprocessor with the last kernel.
  return start + waves * ceil_div(args.in.columns, kTileColumns) * stage + kArea / 8;
}

struct Candidate {
  double (*cost)(const Launch&, const GemmArgs&);
  void (*run)(const Launch&, const GemmArgs&);
};

template <int... kParameters>
constexpr Candidate kShape = {cost<GemmShape<kParameters...>>, run<GemmShape<kParameters...>>};

// Rows, columns, stages, consumers, cluster.
constexpr Candidate kCandidates[] = {
    kShape<64, 64, 6, 1, 1>,
    kShape<64, 128, 4, 1, 1>,
    kShape<128, 128, 6, 2, 2>,
    kShape<128, 192, 5, 2, 2>,
    kShape<128, 192, 5, 2, 1>,
};

}  // namespace

void gemm(const Launch& launch, const GemmArgs& args) {
  const auto cheaper = [&](const Candidate& a, const Candidate& b) {
    return a.cost(launch, args) < b.cost(launch, args);
  };
  std::min_element(std::begin(kCandidates), std::end(kCandidates), cheaper)->run(launch, args);
}

}  // namespace fuseline::gpu::sm90
