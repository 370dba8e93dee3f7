// See gpu/dense_attention.h for the formulas. One launch makes dQ, and the next dK and dV. A block keeps 64
// rows in shared memory, and the other side's rows pass through two stages.
#include "kernels/cuda/sm80/dense_parts.cuh"

namespace fuseline::gpu {
namespace sm80 {
namespace {

constexpr int kKept = 64;
constexpr int kWidestHeadWithGradients = 128;

template <int kWidth>
struct GradientShape : AttentionShape<kWidth> {
  static constexpr int kStreamed = kWidth <= 64 ? 64 : 32;  // As registers allow.
  static constexpr int kKeptBytes = 2 * kWidth * kKept, kStreamedBytes = 2 * kWidth * kStreamed;
  static constexpr int kSharedBytes = 2 * kKeptBytes + 4 * kStreamedBytes;
};

// The sum of dOut * Out over a row, in each of the four threads that share it.
template <typename T>
__device__ __forceinline__ float row_sum(const Matrix& a, const Matrix& b, int row, int columns) {
  float sum = 0;
  for (int column = threadIdx.x % 4 * kVector; column < columns; column += 4 * kVector) {
    float x[kVector], y[kVector];
    unpack<T>(*vector_at(a, row, column), x);
    unpack<T>(*vector_at(b, row, column), y);
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum = fmaf(x[i], y[i], sum);
  }
  return lane_sum<4>(sum);
}

template <typename T, int kScores>
__device__ __forceinline__ void narrow(const float (&values)[kScores], Fragment (&to)[kScores / 8]) {
#pragma unroll
  for (int i = 0; i < kScores / 2; ++i) to[i / 4][i % 4] = pack<T>(values[2 * i], values[2 * i + 1]);
}

template <typename T, typename Shape, bool kOfQueries>
__global__ void __launch_bounds__(kWarpgroup, 2)
    gradient_kernel(const __grid_constant__ FuselineAttention op,
                    const __grid_constant__ FuselineAttentionGradients of) {
  extern __shared__ __align__(1024) uint8_t memory[];
  constexpr int kStreamed = Shape::kStreamed, kScores = kStreamed / 2;
  const uint32_t kept_tiles = shared_address(memory), stages = kept_tiles + 2 * Shape::kKeptBytes;
  const int size = op.head_size, group = op.heads / op.key_heads;
  const KeyWindow window = window_of(op);
  const DenseBlock<kKept> own(kOfQueries ? op.heads : op.key_heads, kOfQueries ? op.queries : op.keys);
  const Range others = kOfQueries ? in_reach(own.kept, window.before, window.after, op.keys)
                                  : in_reach(own.kept, window.after, window.before, op.queries);
  const int warp_row = uniform(threadIdx.x / kLanes) * 16;
  const Range rows = own.kept.from(warp_row);

  // Keys go through the blocks of every head that shares them.
  const int blocks = ceil_div(others.count, kStreamed), turns = blocks * (kOfQueries ? 1 : group);
  const auto head_at = [&](int turn) {
    return Head{own.head.batch, kOfQueries ? own.head.index / group : own.head.index * group + turn / blocks};
  };
  const auto range_at = [&](int turn) { return others.from(turn % blocks * kStreamed); };
  // First the operand of the scores, Q or K, and then that of the slopes, dOut or V.
  const auto copy = [&]<int kRows, bool kQueries>(uint32_t to, Head head, Range range) {
    HeadCopier<Shape, kRows>(matrix_of(kQueries ? op.q : op.k, head, range.first), 0, range.count, 0, size)
        .copy(to, 0);
    HeadCopier<Shape, kRows>(matrix_of(kQueries ? of.out : op.v, head, range.first), 0, range.count, 0, size)
        .copy(to + 2 * Shape::kHeadSize * kRows, 0);
  };
  const auto stage_at = [&](int turn) { return stages + turn % 2 * 2 * Shape::kStreamedBytes; };
  const auto start = [&](int turn) {
    if (turn < turns)
      copy.template operator()<kStreamed, !kOfQueries>(stage_at(turn), head_at(turn), range_at(turn));
    commit_copies();
  };
  copy.template operator()<kKept, kOfQueries>(kept_tiles, own.head, own.kept);
  start(0);

  float own_exponents[2] = {}, own_sums[2] = {};
#pragma unroll
  for (int h = 0; kOfQueries && h < 2; ++h) {
    const int row = kept_row_of(2 * h), at = own.head.statistic(op, rows.first + row);
    own_sums[h] = row_sum<T>(matrix_of(of.out, own.head, rows.first), matrix_of(op.out, own.head, rows.first),
                             row, row < rows.count ? size : 0);
    if (row < rows.count) own_exponents[h] = op.log_sum_exp[at];
    if (row < rows.count && threadIdx.x % 4 == 0) of.scratch[at] = own_sums[h];
  }

  float gradient[1][Shape::kHeadSize / 2] = {}, of_values[1][Shape::kHeadSize / 2] = {};
#pragma unroll 1
  for (int turn = 0; turn < turns; ++turn) {
    wait_for_copies<0>();
    sync_warps();
    start(turn + 1);
    if (rows.count <= 0) continue;
    const uint32_t kept = kept_tiles + warp_row * Shape::kRowBytes, stage = stage_at(turn);
    const Head query_head = kOfQueries ? own.head : head_at(turn);
    const Range streamed = range_at(turn);
    const auto by_query = [&](const float (&of_kept)[2], const float* all, int i) {
      if constexpr (kOfQueries) return of_kept[i / 2 % 2];
      return __ldg(all +
                   query_head.statistic(op, streamed.first + min(streamed_row_of(i), streamed.count - 1)));
    };
    float weights[kScores] = {}, slopes[kScores] = {};
    Fragment factors[kScores / 8];
    add_row_products<T, Shape, kKept>(weights, kept, stage);
    score<T, kOfQueries>(weights, op, query_head, rows, streamed);
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      // Under a huge mask the difference is all rounding, which must not make a weight above 1.
      const float exponent = fmaf(-kLog2E, by_query(own_exponents, op.log_sum_exp, i), weights[i]);
      weights[i] = weights[i] == -INFINITY ? 0 : fast_exp2(exponent > 0 ? 0 : exponent);
    }
    if constexpr (!kOfQueries) {
      narrow<T>(weights, factors);
      add_weighted_rows<T, Shape>(of_values[0], factors, stage + Shape::kStreamedBytes);
    }
    add_row_products<T, Shape, kKept>(slopes, kept + Shape::kKeptBytes, stage + Shape::kStreamedBytes);
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      slopes[i] = weights[i] * (slopes[i] - by_query(own_sums, of.scratch, i));
    narrow<T>(slopes, factors);
    add_weighted_rows<T, Shape>(gradient[0], factors, stage);
  }
  wait_for_copies<0>();
#pragma unroll
  for (float& sum : gradient[0]) sum *= op.scale;
  const float quarters[] = {0.25F, 0.25F};
  store_kept<T>(gradient, quarters, kOfQueries ? of.q : of.k, own.head, rows, size);
  if constexpr (!kOfQueries) store_kept<T>(of_values, quarters, of.v, own.head, rows, size);
}

template <int kWidth>
void run(const Launch& launch, const FuselineAttention& op, const FuselineAttentionGradients& of) {
  using Shape = GradientShape<kWidth>;
  const auto run_side = [&](auto* kernel, int heads, int rows) {
    if (rows > 0)
      enqueue(launch, {op.batch * heads * ceil_div(rows, kKept), kWarpgroup, Shape::kSharedBytes}, kernel, op,
              of);
  };
  with_type(launch, [&]<typename T>(T) {
    run_side(gradient_kernel<T, Shape, true>, op.heads, op.queries);
    run_side(gradient_kernel<T, Shape, false>, op.key_heads, op.keys);
  });
}

}  // namespace
}  // namespace sm80

int widest_head_with_gradients() { return sm80::kWidestHeadWithGradients; }

void attention_gradients(const Launch& launch, const FuselineAttention& op,
                         const FuselineAttentionGradients& gradients) {
  (op.head_size <= 64 ? sm80::run<64> : sm80::run<sm80::kWidestHeadWithGradients>)(launch, op, gradients);
}

}  // namespace fuseline::gpu
