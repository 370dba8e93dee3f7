// The kernels that sum a few rows and normalise the result: a warp a row.
#include "kernels/gpu/row.cuh"

namespace fuseline::gpu {
namespace {

constexpr int kWarps = 4;

__device__ int warp_row() { return blockIdx.x * kWarps + threadIdx.x / kLanes; }

Grid row_grid(const LiveCount& rows) { return {ceil_div(rows.most, kWarps), kWarps * kLanes}; }

template <typename T, int kSlots>
__global__ void __launch_bounds__(kWarps* kLanes) norm_kernel(const NormArgs args) {
  let_next_kernel_start();
  const bool live = warp_row() < *args.rows.live;
  wait_for_previous_kernel();
  if (!live) return;
  PackedRow<kSlots> in, residual;
  in.load(args.in, warp_row());
  residual.load(args.residual, warp_row());
  Row<T, kSlots> row{args.in.columns};
  row.add(in);
  row.add(residual);
  row.normalize(args.norm);
  row.store(args.out, warp_row());
}

template <typename T, int kSlots>
__global__ void __launch_bounds__(kWarps* kLanes) embed_kernel(const EmbedArgs args) {
  let_next_kernel_start();
  const bool live = warp_row() < *args.rows.live;
  const TokenEntry token = args.tokens[min(warp_row(), args.rows.most - 1)];
  wait_for_previous_kernel();
  if (!live) return;
  PackedRow<kSlots> word, position, type;
  word.load(args.words, token.id);
  position.load(args.positions, token.position);
  type.load(args.types, token.type);
  Row<T, kSlots> row{args.out.columns};
  row.add(word);
  row.add(type);
  row.add(position);
  row.normalize(args.norm);
  row.store(args.out, warp_row());
}

}  // namespace

void norm(const Launch& launch, const NormArgs& args) {
  with_row_type(launch, args.in.columns, [&]<typename T, typename Slots>(T, Slots) {
    enqueue(launch, row_grid(args.rows), norm_kernel<T, Slots::value>, args);
  });
}

void embed(const Launch& launch, const EmbedArgs& args) {
  with_row_type(launch, args.out.columns, [&]<typename T, typename Slots>(T, Slots) {
    enqueue(launch, row_grid(args.rows), embed_kernel<T, Slots::value>, args);
  });
}

}  // namespace fuseline::gpu
