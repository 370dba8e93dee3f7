// See gpu/dense_attention.h for the formulas. A block keeps the rows of dQ, dK or dV.
#include "kernels/hip/attention_parts.cuh"

namespace fuseline::gpu {
namespace amd {
namespace {

constexpr int kWidestHeadWithGradients = 160;
constexpr int kBlock = 32;  // Streamed rows.

// Stores each kept query's sum of dOut * Out, which the keys' blocks need too. Blocks that
// share queries store the same.
template <typename T, int kWidth>
__device__ __forceinline__ void store_row_sums(const Operand<T, kWidth>& gradient, const Source& out,
                                               float* to) {
  const auto widen = [](const Words& w, float (&v)[kVector]) { unpack<T>(uint4{w[0], w[1], w[2], w[3]}, v); };
  float sum = 0;
#pragma unroll
  for (int r = 0; r < kWidth / kSpan; ++r) {
    float a[kVector], b[kVector];
    widen(gradient.runs[r], a);
    widen(out.vector(kept_row(), r * kSpan + own_run()), b);
    each([&](int i) { return sum = fmaf(a[i], b[i], sum); });
  }
  sum = line_sum(sum);
  if (own_run() == 0 && kept_row() < out.rows) to[kept_row()] = sum;
}

// Without kOfQueries, even rows of the grid make dK and odd ones dV.
template <typename T, typename Shape, bool kOfQueries>
__global__ void __launch_bounds__(kAttentionThreads)
    gradient_kernel(const FuselineAttention op, const FuselineAttentionGradients of) {
  constexpr int kWidth = Shape::kWidth, kPart = Shape::kPart;
  __shared__ Tile<kBlock, kWidth> score_tile, slope_tile;  // K and V, or Q and dOut.
  __shared__ Tile<kPart, kBlock> term_tile;                // What the gradient is a weighted sum of.
  using BlockFetch = Fetch<kBlock, kWidth, kAttentionThreads>;

  const bool of_values = !kOfQueries && blockIdx.y % 2 == 1;
  const int first_column = blockIdx.y / (kOfQueries ? 1 : 2) * kPart;
  const int size = op.head_size, group = op.heads / op.key_heads;
  const KeyWindow window = window_of(op);
  const DenseBlock<kKeptRows> own(kOfQueries ? op.heads : op.key_heads, kOfQueries ? op.queries : op.keys);
  const Range others = kOfQueries ? in_reach(own.kept, window.before, window.after, op.keys)
                                  : in_reach(own.kept, window.after, window.before, op.queries);
  const Operand<T, kWidth> for_scores(source_of(kOfQueries ? op.q : op.k, own.head, own.kept, size));
  const Operand<T, kWidth> for_slopes(source_of(kOfQueries ? of.out : op.v, own.head, own.kept, size));
  const bool works = wave_row() < own.kept.count;
  if constexpr (kOfQueries) {
    store_row_sums(for_slopes, source_of(op.out, own.head, own.kept, size),
                   of.scratch + own.head.statistic(op, own.kept.first));
  }

  const Head other = {own.head.batch, kOfQueries ? own.head.index / group : own.head.index * group};
  const Head query_head = kOfQueries ? own.head : other;
  Source scored = source_of(kOfQueries ? op.k : op.q, other, others, size);
  Source sloped = source_of(kOfQueries ? op.v : of.out, other, others, size);
  Scorer<T> scorer(op, window, query_head, own.kept, kOfQueries);
  int statistic = pinned(query_head.statistic(op, kOfQueries ? scorer.row() : others.first));
  const Target target(kOfQueries ? of.q : of_values ? of.v : of.k, own.head, own.kept, first_column, size);

  Panel<kPart> gradient;
#pragma unroll 1
  for (int heads_left = kOfQueries ? 1 : group; heads_left > 0; --heads_left) {
    BlockFetch(block_of(scored, 0)).store(score_tile);
    BlockFetch(block_of(sloped, 0)).store(slope_tile);
#pragma unroll 1
    for (int first = 0; first < others.count; first += kBlock) {
      sync_block();
      const TransposingFetch<kBlock, kPart, kAttentionThreads> terms(
          block_of(of_values ? sloped : scored, first, first_column));
      const auto by_query = [&](const float* values, int column) {
        return kOfQueries ? Sums{} + values[statistic]
                          : gather(values + statistic + first, 1, column, others.count - first);
      };
      Panel<kBlock> weights;
      if (works) for_scores.multiply_into(weights, score_tile);
      terms.store(term_tile);
      scorer.score(weights, {others.first + first, others.count - first});
      weights.for_runs([&](int column, Sums& run) {
        const Sums exponents = run - by_query(op.log_sum_exp, column);
        run = each([&](int i) { return run[i] == -INFINITY ? 0 : fast_exp(exponents[i]); });
      });
      if (works && !of_values) {
        Panel<kBlock> slopes;
        for_slopes.multiply_into(slopes, slope_tile);
        slopes.for_runs([&](int column, Sums& run) { run -= by_query(of.scratch, column); });
#pragma unroll
        for (int r = 0; r < kBlock / kSpan; ++r) weights.runs[r] *= slopes.runs[r];
      }
      const Operand<T, kBlock> factors(weights);
      sync_block();
      const BlockFetch next_scored(block_of(scored, first + kBlock)),
          next_sloped(block_of(sloped, first + kBlock));
      if (works) factors.multiply_into(gradient, term_tile);
      next_scored.store(score_tile);
      next_sloped.store(slope_tile);
    }
    scored.data += op.q.head_stride;
    sloped.data += of.out.head_stride;
    scorer.next_head();
    statistic += op.queries;
  }
  gradient.scale(of_values ? 1 : op.scale);
  target.store<T>(gradient);
}

}  // namespace
}  // namespace amd

int widest_head_with_gradients() { return amd::kWidestHeadWithGradients; }

void attention_gradients(const Launch& launch, const FuselineAttention& op,
                         const FuselineAttentionGradients& gradients) {
  using amd::HeadShape;
  amd::with_head_shape<HeadShape<64>, HeadShape<128>, HeadShape<amd::kWidestHeadWithGradients, 64>>(
      launch, op.head_size, [&]<typename T, typename Shape>(T, Shape) {
        const auto run = [&](auto* kernel, int heads, int rows, int results) {
          const Grid grid = {.blocks = op.batch * heads * ceil_div(rows, amd::kKeptRows),
                             .threads = amd::kAttentionWaves * launch.lanes,
                             .rows_of_blocks = results * Shape::parts(op.head_size)};
          if (rows > 0) enqueue(launch, grid, kernel, op, gradients);
        };
        run(amd::gradient_kernel<T, Shape, true>, op.heads, op.queries, 1);
        run(amd::gradient_kernel<T, Shape, false>, op.key_heads, op.keys, 2);
      });
}

}  // namespace fuseline::gpu
