// Attention on a caller's tensors, with any mask, and the log-sum-exp.
#include "kernels/cuda/common/dense_parts.cuh"
#include "kernels/cuda/paths.h"
#include "kernels/cuda/sm90/attention_kernel.cuh"
#include "kernels/cuda/sm90/dense_tensors.h"

namespace fuseline::gpu::sm90 {
namespace {

// Heads are numbered through the whole batch, and rows within each. A shape with distances takes any mask.
template <typename TileShape>
struct DenseWalk {
  using Shape = TileShape;
  using Args = FuselineAttention;

  const Args& op;

  __device__ unsigned tiles() const { return ceil_div<unsigned>(op.queries, Shape::kQueries); }
  __device__ unsigned count() const { return op.batch * op.heads * tiles(); }
  // Each head starts a tile further on, or a block might get only the longest tiles of a causal mask.
  __device__ Item item(unsigned place) const {
    const unsigned head = place / tiles();
    const int first = (place + head) % tiles() * Shape::kQueries;
    const Range queries = {first, min(op.queries - first, Shape::kQueries)};
    const Range keys = in_reach(queries, window().before, window().after, op.keys);
    return {{queries.first, queries.count, keys.first, keys.count}, static_cast<int>(head)};
  }
  // In fixed shares, as the caller lends no memory for a counter.
  __device__ static unsigned place_after(unsigned place) { return place + gridDim.x; }
  __device__ static bool is_ragged() { return false; }
  __device__ static bool one_item_a_block() { return false; }
  __device__ static bool has_head(int /*head*/) { return true; }
  __device__ int key_head(int head) const { return head / (op.heads / op.key_heads); }
  __device__ float scale() const { return Shape::kDistances ? 1 : op.scale * kLog2E; }
  __device__ KeyWindow window() const { return window_of(op); }
  __device__ static bool one_query() { return false; }

  template <bool kQueries>
  __device__ void load(uint32_t to, const CUtensorMap& map, int head, int row, int /*count*/,
                       Barrier full) const {
    load_dense_head<Shape::kPanels, kQueries ? Shape::kQueries : Shape::kKeys>(
        to, map, head_of(head, kQueries ? op.heads : op.key_heads), row, full);
  }

  template <typename T>
  __device__ void mask(float (&scores)[kKeysABlock / 2], int head, int /*distance*/, Range queries,
                       Range keys) const {
    score<T, true>(scores, op, head_of(head, op.heads), queries, keys);
  }

  template <typename T, typename Out>
  __device__ void store(const Out& out, const RunningSoftmax<T>& softmax, Range rows, int head,
                        int /*first_column*/) const {
    store_attended<T>(op, out, softmax, head_of(head, op.heads), rows);
  }

  __device__ static Head head_of(unsigned head, unsigned heads) {
    return {static_cast<int>(head / heads), static_cast<int>(head % heads)};
  }
};

template <int kWidth, bool kMasks>
void run(const Launch& launch, const FuselineAttention& op) {
  using Shape = AttentionShape<kWidth, kMasks>;
  run_attention<DenseWalk<Shape>>(
      launch,
      {like_queries(op, op.q).map(Shape::kQueries), like_keys(op, op.k).map(Shape::kKeys),
       like_keys(op, op.v).map(Shape::kKeys)},
      op, op.batch * op.heads * ceil_div(op.queries, Shape::kQueries));
}

}  // namespace

bool takes_dense(const FuselineAttention& op) {
  return like_queries(op, op.q).has_map() && like_keys(op, op.k).has_map() && like_keys(op, op.v).has_map();
}

void dense_attention(const Launch& launch, const FuselineAttention& op) {
  const int size = op.head_size;
  // Without masks, the highest score is found before the scale is applied.
  const bool masks = op.mask.data != nullptr || window_of(op) != KeyWindow{} || op.scale < 0;
  const auto chosen = size <= 64              ? (masks ? run<64, true> : run<64, false>)
                      : size <= 128           ? (masks ? run<128, true> : run<128, false>)
                      : size <= 160 && !masks ? run<160, false>
                      : size <= 192           ? run<192, true>
                                              : run<kWidestOrdinaryHead, true>;
  chosen(launch, op);
}

}  // namespace fuseline::gpu::sm90
