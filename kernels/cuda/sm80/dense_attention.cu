// Attention on a caller's tensors: the loop of attention.cu, with any mask, and the log-sum-exp.
#include "kernels/cuda/common/dense_parts.cuh"
#include "kernels/cuda/paths.h"
#include "kernels/cuda/sm80/attention_parts.cuh"

namespace fuseline::gpu::sm80 {
namespace {

template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, 2)
    dense_kernel(const __grid_constant__ FuselineAttention op) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const uint32_t shared = shared_address(memory);
  const DenseBlock<Shape::kQueries> own(op.heads, op.queries);
  const KeyWindow window = window_of(op);
  const Range keys = in_reach(own.kept, window.before, window.after, op.keys);
  const Head key_head = {own.head.batch, own.head.index / (op.heads / op.key_heads)};
  HeadCopier<Shape, Shape::kQueries>(matrix_of(op.q, own.head, own.kept.first), 0, own.kept.count, 0,
                                     op.head_size)
      .copy(shared, 0);
  const KeyRing<Shape> ring(matrix_of(op.k, key_head, keys.first), matrix_of(op.v, key_head, keys.first),
                            {.keys = keys.count}, 0, op.head_size, shared + Shape::kSlotsAt);

  const int warp_row = uniform(threadIdx.x / kLanes) * Shape::kWarpQueries;
  Queries<T, Shape> queries;
#pragma unroll 1
  for (int key = 0; key < keys.count; key += kKeysABlock) {
    const uint32_t k = ring.take(key, 0);
    const bool works = warp_row < own.kept.count;
    if (works) {
      queries.template weigh<false>(
          shared + warp_row * Shape::kRowBytes, k, kKeysABlock, 1, [&](auto& scores) {
#pragma unroll
            for (int b = 0; b < Shape::kDown; ++b)
              score<T, true>(scores[b], op, own.head, own.kept.from(warp_row + 16 * b), keys.from(key));
          });
    }
    const uint32_t v = ring.take(key, 1);
    if (works) queries.template add_values<false>(v, kKeysABlock);
  }
  wait_for_copies<0>();
  queries.finish([&](int row, const auto& out, const RunningSoftmax<T>& softmax) {
    store_attended<T>(op, out, softmax, own.head, own.kept.from(warp_row + row));
  });
}

template <int kWidth>
void run(const Launch& launch, const FuselineAttention& op) {
  using Shape = AttentionShape<kWidth>;
  const Grid grid = {op.batch * op.heads * ceil_div(op.queries, Shape::kQueries), Shape::kThreads,
                     Shape::kSharedBytes};
  with_type(launch, [&]<typename T>(T) { enqueue(launch, grid, dense_kernel<T, Shape>, op); });
}

}  // namespace

void dense_attention(const Launch& launch, const FuselineAttention& op) {
  const int size = op.head_size;
  if (op.queries > 0)
    (size <= 64 ? run<64> : size <= 128 ? run<128> : size <= 192 ? run<192> : run<256>)(launch, op);
}

}  // namespace fuseline::gpu::sm80
