// Flash attention, over packed sequences or a caller's tensors. A block keeps the queries of one head. While
// it works on a block of keys it fetches their values, and while it works on those, the next keys.
#include <cfloat>

#include "kernels/hip/attention_parts.cuh"

namespace fuseline::gpu {
namespace amd {
namespace {

// What packed sequences add. Their `FuselineAttention` has one member, which holds all rows.
struct Packing {
  const AttentionTile* tiles = nullptr;  // Null for a caller's tensors.
  const int32_t* tile_count = nullptr;
  bool one_query = false;
  const float* bias = nullptr;
  int bias_reach = 0;
};

// Weights are this many times 2 too large, since gfx90a takes fp16 numbers below 2^-14 for zero.
constexpr float kDoublings = 12;

struct RunningSoftmax {
  float peak = -FLT_MAX;  // Finite, even if a mask has left no score.
  float total = 0;        // The lane's share.

  // Turns scores into weights. Returns the factor for all that earlier weights have made.
  template <int kKeys>
  __device__ float update(Panel<kKeys>& scores) {
    float higher = peak;
    scores.for_runs([&](int, Sums& run) { each([&](int i) { return higher = fmaxf(higher, run[i]); }); });
    higher = over_line(higher, [](float a, float b) { return fmaxf(a, b); });
    const float shrink = fast_exp(peak - higher);
    peak = higher;
    total *= shrink;
    scores.for_runs([&](int, Sums& run) {
      run = each([&](int i) { return fast_exp(run[i] - peak, kDoublings); });
      each([&](int i) { return total += run[i]; });
    });
    return shrink;
  }
};

// `distance` is that of the first key.
template <int kKeys>
__device__ __forceinline__ void add_bias(Panel<kKeys>& products, const Packing& packing, int head,
                                         int distance) {
  const int reach = packing.bias_reach, centre = reach + kBiasPadding;
  const float* bias = packing.bias + head * (2 * centre + 1) + centre;
  products.for_runs([&](int column, Sums& run) {
    const float* first = bias + max(-reach - kVector, min(distance + column, reach));
    run += each([&](int i) { return first[i]; });
  });
}

template <typename T, typename Shape>
__global__ void __launch_bounds__(kAttentionThreads)
    attention_kernel(const FuselineAttention op, const KeyWindow window, const Packing packing) {
  constexpr int kWidth = Shape::kWidth, kPart = Shape::kPart;
  constexpr int kKeys = kWidth <= 128 ? 64 : 32;
  __shared__ Tile<kKeys, kWidth> key_tile;
  __shared__ Tile<kPart, kKeys> value_tile;

  Head head;
  Range queries, keys;
  if (packing.tiles != nullptr) {
    // The longest go first, so that no multiprocessor ends on one of them alone.
    const int from_last = *packing.tile_count - 1 - static_cast<int>(blockIdx.x / op.heads);
    if (from_last < 0) return;
    const AttentionTile tile = packing.tiles[from_last];
    head = {0, static_cast<int>(blockIdx.x % op.heads)};
    queries = {tile.first_query, tile.queries};
    keys = {tile.first_key, tile.keys};
  } else {
    const DenseBlock<kKeptRows> block(op.heads, op.queries);
    head = block.head;
    queries = block.kept;
    keys = in_reach(queries, window.before, window.after, op.keys);
  }
  const Head key_head = {head.batch, head.index / (op.heads / op.key_heads)};
  const Source k = source_of(op.k, key_head, keys, op.head_size),
               v = source_of(op.v, key_head, keys, op.head_size);
  const Operand<T, kWidth> q(source_of(op.q, head, queries, op.head_size));
  const Scorer<T> scorer(op, window, head, {packing.one_query ? keys.first : queries.first, queries.count},
                         true);
  const int first_column = blockIdx.y * kPart;
  const Target target(op.out, head, queries, first_column, op.head_size);
  const bool works = wave_row() < queries.count;

  RunningSoftmax softmax;
  Panel<kPart> out;
  Fetch<kKeys, kWidth, kAttentionThreads>(block_of(k, 0)).store(key_tile);
#pragma unroll 1
  for (int key = 0; key < keys.count; key += kKeys) {
    sync_block();
    const TransposingFetch<kKeys, kPart, kAttentionThreads> values(block_of(v, key, first_column));
    Panel<kKeys> scores;
    if (works) q.multiply_into(scores, key_tile);
    values.store(value_tile);
    if (works) {
      if (packing.bias != nullptr) add_bias(scores, packing, head.index, keys.first + key - scorer.row());
      scorer.score(scores, {keys.first + key, keys.count - key});
      out.scale(softmax.update(scores));
    }
    const Operand<T, kKeys> weights(scores);
    sync_block();
    const Fetch<kKeys, kWidth, kAttentionThreads> next_keys(block_of(k, key + kKeys));
    if (works) weights.multiply_into(out, value_tile);
    next_keys.store(key_tile);
  }
  const float total = line_sum(softmax.total);
  out.scale(total == 0 ? 0 : 1 / total);
  target.store<T>(out);
  if (op.log_sum_exp != nullptr && first_column + own_run() == 0 && kept_row() < queries.count)
    op.log_sum_exp[head.statistic(op, queries.first + kept_row())] =
        softmax.peak + logf(total * exp2f(-kDoublings));
}

void run(const Launch& launch, int tiles, const FuselineAttention& op, KeyWindow window,
         const Packing& packing) {
  if (tiles == 0) return;
  with_head_shape<HeadShape<32>, HeadShape<64>, HeadShape<96>, HeadShape<128>, HeadShape<160>,
                  HeadShape<256, 128>>(launch, op.head_size, [&]<typename T, typename Shape>(T, Shape) {
    const Grid grid = {.blocks = tiles * op.heads,
                       .threads = kAttentionWaves * launch.lanes,
                       .rows_of_blocks = Shape::parts(op.head_size)};
    enqueue(launch, grid, attention_kernel<T, Shape>, op, window, packing);
  });
}

}  // namespace
}  // namespace amd

void attention(const Launch& launch, const AttentionArgs& args) {
  const int size = args.q.columns / args.heads;
  const auto heads_of = [&](const Matrix& matrix) {
    return FuselineHeads{matrix.data, 0, size, matrix.stride};
  };
  const FuselineAttention op = {.q = heads_of(args.q),
                                .k = heads_of(args.k),
                                .v = heads_of(args.v),
                                .out = heads_of(args.out),
                                .heads = args.heads,
                                .key_heads = args.key_heads,
                                .head_size = size,
                                .scale = args.scale};
  amd::run(launch, args.tile_count.most, op, args.window,
           {args.tiles, args.tile_count.live, args.one_query, args.bias, args.bias_reach});
}

void dense_attention(const Launch& launch, const FuselineAttention& op) {
  amd::run(launch, op.batch * ceil_div(op.queries, amd::kKeptRows), op, window_of(op), {});
}

}  // namespace fuseline::gpu
