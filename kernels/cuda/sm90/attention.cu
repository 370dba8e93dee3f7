// Attention over packed sequences, from the host's list of tiles.
#include "kernels/cuda/common/attention_store.cuh"
#include "kernels/cuda/paths.h"
#include "kernels/cuda/sm90/attention_kernel.cuh"

namespace fuseline::gpu::sm90 {
namespace {

struct PackedArgs : AttentionArgs {
  int head_size = 0;
};

template <typename TileShape>
struct PackedWalk {
  using Shape = TileShape;
  using Args = PackedArgs;

  const Args& args;
  unsigned across = ceil_div(args.heads, Shape::kHeadsAnItem);
  int tiles = *args.tile_count.live;

  __device__ unsigned count() const { return tiles * across; }
  __device__ Item item(unsigned place) const {
    return {args.tiles[place / across], static_cast<int>(place % across) * Shape::kHeadsAnItem};
  }
  // Blocks take what is left in order. With fixed shares they drift apart, and take up to a tenth longer.
  // Each item is followed by one claim, so the last of them wraps the counter round to 0.
  __device__ unsigned place_after(unsigned /*place*/) const {
    return gridDim.x + (count() > gridDim.x ? atomicInc(args.claims, count() - 1) : 0);
  }
  __device__ bool one_item_a_block() const { return args.tile_count.most * across <= gridDim.x; }
  __device__ bool is_ragged() const { return gpu::is_ragged(args.tiles, tiles); }
  __device__ bool has_head(int head) const { return head < args.heads; }
  __device__ int key_head(int head) const {
    return args.heads == args.key_heads ? head : head / (args.heads / args.key_heads);
  }
  __device__ float scale() const { return args.scale * kLog2E; }
  __device__ KeyWindow window() const { return args.window; }
  __device__ bool one_query() const { return args.one_query; }

  template <bool kQueries>
  __device__ static void load(uint32_t to, const CUtensorMap& map, int head, int row, int count,
                              Barrier full) {
    constexpr int kRows = kQueries ? Shape::kQueries : Shape::kKeys;
    const int group = Shape::kTwoHeads ? 0 : head;
    const int column = Shape::kTwoHeads ? head * Shape::kHeadSize : 0;
#pragma unroll
    for (int panel = 0; panel < Shape::kPanels; ++panel)
      load_ragged_tile<kRows>(to + panel * kRows * kTileRowBytes, map, group, column + panel * kTileColumns,
                              row, count, full);
  }

  template <typename T>
  __device__ void mask(float (&scores)[kKeysABlock / 2], int head, int distance, Range /*queries*/,
                       Range /*keys*/) const {
    apply_distances<64>(scores, args, head, distance);
  }

  template <typename T, typename Out>
  __device__ void store(const Out& out, const RunningSoftmax<T>& softmax, Range rows, int head,
                        int first_column) const {
    if constexpr (Shape::kHalved) {
      store_part_of_head<T>(args.out, out, softmax.total, rows.first, rows.count, head, args.head_size,
                            first_column);
    } else {
      store_head<T>(args, out, softmax.total, rows.first, rows.count, head, args.head_size);
    }
  }
};

template <int kWidth, bool kDistances>
void run(const Launch& launch, const PackedArgs& args) {
  using Shape = AttentionShape<kWidth, kDistances>;
  const auto map = [&](const Matrix& matrix, int rows, int tile_rows) {
    return ragged_tile_map(matrix, rows, tile_rows, Shape::kTwoHeads ? matrix.columns : args.head_size);
  };
  run_attention<PackedWalk<Shape>>(
      launch,
      {map(args.q, args.query_rows, Shape::kQueries), map(args.k, args.key_rows, Shape::kKeys),
       map(args.v, args.key_rows, Shape::kKeys)},
      args, int64_t{args.tile_count.most} * ceil_div(args.heads, Shape::kHeadsAnItem));
}

bool has_distances(const AttentionArgs& args) { return args.bias != nullptr || args.window != KeyWindow{}; }

}  // namespace

bool takes_attention(const AttentionArgs& args) {
  return takes_head_size(args.q.columns / args.heads) || !has_distances(args);
}

void attention(const Launch& launch, const AttentionArgs& args) {
  const int size = args.q.columns / args.heads;
  const bool distances = has_distances(args);
  const auto chosen = size == 32                  ? (distances ? run<32, true> : run<32, false>)
                      : size <= 64                ? (distances ? run<64, true> : run<64, false>)
                      : size <= 128               ? (distances ? run<128, true> : run<128, false>)
                      : size <= 160 && !distances ? run<160, false>
                      : size <= 192               ? run<192, true>
                      : takes_head_size(size)     ? run<kWidestOrdinaryHead, true>
                                                  : run<kWidestHead, false>;
  chosen(launch, {args, size});
}

}  // namespace fuseline::gpu::sm90
