// `Linear` on the matrix cores. A block takes one tile of the result, and the weights are the left operand,
// so that a lane ends with runs of neighbouring outputs. Operands pass through two stages in LDS.
#include <array>
#include <string>

#include "kernels/gpu/gemm_question.h"
#include "kernels/hip/gemm_epilogue.cuh"
#include "kernels/hip/tile.cuh"

namespace fuseline::gpu {
namespace amd {
namespace {

constexpr int kDepth = 32;  // Input columns a stage.

template <int kTileRows, int kTileColumns, int kWavesDown>
struct GemmShape {
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kWavesAcross = kColumns / kWaveColumns;
  static constexpr int kWaves = kWavesDown * kWavesAcross;
  static constexpr int kThreads = kWaves * kLanes;
  static constexpr int kDown = kRows / kWavesDown / kLines;  // Fragments of a wave.

  __device__ static int wave_row() { return own_wave() / kWavesAcross * kDown * kLines; }
  __device__ static int wave_column() { return own_wave() % kWavesAcross * kWaveColumns; }
};

template <typename Shape>
struct Stage {
  Tile<Shape::kRows, kDepth> in;
  Tile<Shape::kColumns, kDepth> weights;
};

// The padding of an input's row may hold NaN.
__device__ __forceinline__ void keep_first(Words& vector, int elements) {
#pragma unroll
  for (int i = 0; i < 4; ++i) vector[i] &= elements > 2 * i + 1 ? ~0U : elements > 2 * i ? 0xffffU : 0;
}

template <typename T, typename Shape>
__device__ __forceinline__ void add_stage(Stage<Shape>& stage, Sums (&sums)[Shape::kDown][kRuns]) {
#pragma unroll
  for (int k = 0; k < kDepth; k += kSpan) {
    Right in[Shape::kDown];
#pragma unroll
    for (int d = 0; d < Shape::kDown; ++d) in[d] = stage.in.right(Shape::wave_row() + d * kLines, k);
#pragma unroll
    for (int r = 0; r < kRuns; ++r) {
      const Left weights = stage.weights.left(Shape::wave_column() + r * kSpan, k);
#pragma unroll
      for (int d = 0; d < Shape::kDown; ++d) multiply<T>(sums[d][r], weights, in[d]);
    }
  }
}

template <typename T, typename Shape>
__device__ __forceinline__ void sum_tile(const Source& in, const Source& weights,
                                         Sums (&sums)[Shape::kDown][kRuns]) {
  __shared__ Stage<Shape> stages[2];
#pragma unroll 1
  for (int k = 0, turn = 0; k < in.columns + kDepth; k += kDepth, turn ^= 1) {
    const Fetch<Shape::kRows, kDepth, Shape::kThreads> next_in([&](int row, int column) {
      Words vector = in.vector(row, k + column);
      if (in.columns % kVector != 0) keep_first(vector, in.columns - k - column);
      return vector;
    });
    const Fetch<Shape::kColumns, kDepth, Shape::kThreads> next_weights(
        [&](int product, int column) { return weights.vector(packed_row(product), k + column); });
    if (k > 0 && Shape::wave_row() < in.rows) add_stage<T>(stages[turn ^ 1], sums);
    next_in.store(stages[turn].in);
    next_weights.store(stages[turn].weights);
    sync_block();
  }
}

// Adds `own` over the waves that hold a row's head. The whole block calls it.
template <typename Shape>
__device__ __forceinline__ float over_head(float own, int head_size) {
  __shared__ float parts[Shape::kWaves][kLines];
  sync_block();
  if (own_run() == 0) parts[own_wave()][own_line()] = own;
  sync_block();
  const int waves = head_size / kWaveColumns;
  float total = 0;
  for (int wave = 0; wave < waves; ++wave) total += parts[own_wave() / waves * waves + wave][own_line()];
  return total;
}

template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads) gemm_kernel(const GemmArgs args) {
  const int rows = args.rows.count();
  const int across = ceil_div(args.products, Shape::kColumns);
  const int first_row = blockIdx.x / across * Shape::kRows;
  const int first_column = blockIdx.x % across * Shape::kColumns;
  if (first_row >= rows) return;

  const auto source = [](const Matrix& matrix, int end) {
    return Source{static_cast<const uint16_t*>(matrix.data), matrix.stride, end, matrix.columns};
  };
  Sums sums[Shape::kDown][kRuns] = {};
  sum_tile<T, Shape>(source(args.in, rows).from(first_row),
                     source(args.weights, round_up(args.products, kOutputGroup)).from(first_column), sums);

  // Registers cannot be indexed. So that the epilogue's code stands only once, the sums move up after each
  // turn.
#pragma unroll 1
  for (int d = 0; d < Shape::kDown; ++d) {
    Strip<T> strip(args, sums[0], first_row + Shape::wave_row() + d * kLines + own_line(), rows,
                   first_column + Shape::wave_column());
    if (args.rotary.head_size > 0) {
      strip.store_rotated(args.rotary.normed ? over_head<Shape>(strip.sum_of_squares(), args.rotary.head_size)
                                             : 0);
    } else if (args.gated) {
      strip.store_gated();
    } else {
      strip.store_plain();
    }
#pragma unroll
    for (int i = 0; i < (Shape::kDown - 1) * kRuns; ++i)
      sums[i / kRuns][i % kRuns] = sums[i / kRuns + 1][i % kRuns];
  }
}

template <typename Shape>
int blocks(int rows, const GemmArgs& args) {
  return ceil_div(rows, Shape::kRows) * ceil_div(args.products, Shape::kColumns);
}

template <typename Shape>
void run(const Launch& launch, const GemmArgs& args) {
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, {blocks<Shape>(args.rows.most, args), Shape::kWaves * launch.lanes},
            gemm_kernel<T, Shape>, args);
  });
}

// The cost is reckoned, not fitted: the busiest multiprocessor's products, and its loads at 64 products each.
template <typename Shape>
tuning::Candidate candidate(const Launch& launch, const GemmArgs& args) {
  const bool suits = !args.rotary.normed || Shape::kColumns % args.rotary.head_size == 0;
  const double cost = 1.0 * ceil_div(blocks<Shape>(args.likely_rows, args), launch.multiprocessors) *
                      (Shape::kRows * Shape::kColumns + 64 * (Shape::kRows + Shape::kColumns));
  return {std::to_string(Shape::kRows) + 'x' + std::to_string(Shape::kColumns),
          suits ? cost : tuning::Candidate::kNotApplicable};
}

template <typename... Shapes>
void run_chosen(const Launch& launch, const GemmArgs& args) {
  const std::array candidates = {candidate<Shapes>(launch, args)...};
  std::array{run<Shapes>...}[launch.choose(gemm_question(args), candidates)](launch, args);
}

}  // namespace
}  // namespace amd

void gemm(const Launch& launch, const GemmArgs& args) {
  using amd::GemmShape;
  amd::run_chosen<GemmShape<32, 64, 2>, GemmShape<64, 128, 2>, GemmShape<128, 128, 4>, GemmShape<32, 256, 1>>(
      launch, args);
}

}  // namespace fuseline::gpu
