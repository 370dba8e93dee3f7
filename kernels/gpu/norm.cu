// The kernels that sum a few rows and normalise the result.
#include "kernels/gpu/row.cuh"

namespace fuseline::gpu {
namespace {

// The team's row, once the previous kernel has ended. Negative if it has none.
__device__ __forceinline__ int await_row(const LiveCount& rows, bool backwards) {
  let_next_kernel_start();
  const int from_last = *rows.live - 1 - team_row();
  wait_for_previous_kernel();
  return backwards || from_last < 0 ? from_last : team_row();
}

template <typename Row>
__global__ void __launch_bounds__(kLargestTeam)
    norm_kernel(const __grid_constant__ NormArgs args, const bool backwards) {
  const int index = await_row(args.rows, backwards);
  if (index < 0) return;
  const auto in = Row::load(args.in, index);
  const auto residual = Row::load(args.residual, index);
  Row row(args.in.columns);
  row.add(in);
  row.normalize(args.inner);
  row.add(residual);
  row.store(args.sum, index);
  row.normalize(args.norm);
  row.store(args.out, index);
  if (args.bytes) row.quantize(args.bytes, index);
}

// The same with nothing but `in`, `norm` and `bytes`. At three bytes an element, the rest would show.
template <typename Row>
__global__ void __launch_bounds__(kLargestTeam)
    quantize_kernel(const __grid_constant__ NormArgs args, const bool backwards) {
  const int index = await_row(args.rows, backwards);
  if (index < 0) return;
  Row row(args.in.columns);
  row.add(Row::load(args.in, index));
  row.normalize(args.norm);
  row.quantize(args.bytes, index);
}

template <typename Row>
__global__ void __launch_bounds__(kLargestTeam, Row::kVectorised ? 2 : 1)
    add_rms_norm_kernel(const __grid_constant__ AddRmsNormArgs args) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (team_row() >= args.rows) return;
  const auto x = Row::load(args.x, team_row());
  const auto residual = Row::load(args.residual, team_row());
  const auto gain = Row::template load<true>(args.gain, 0);
  Row row(args.x.columns);
  row.add(x);
  row.add(residual);
  row.store(args.residual, team_row());
  row.normalize(gain, args.gain_offset, args.epsilon);
  row.store(args.x, team_row());
}

template <typename Row>
__global__ void __launch_bounds__(kLargestTeam) embed_kernel(const __grid_constant__ EmbedArgs args) {
  let_next_kernel_start();
  const bool live = team_row() < *args.rows.live;
  const TokenEntry token = args.tokens[min(team_row(), args.rows.most - 1)];
  wait_for_previous_kernel();
  if (!live) return;
  const auto word = Row::load(args.words, token.id);
  const auto position = Row::load(args.positions, token.position);
  const auto type = Row::template load<true>(args.types, token.type);
  Row row(args.out.columns);
  row.add(word, args.scale);
  row.add(type);
  row.add(position);
  row.normalize(args.norm);
  row.store(args.out, team_row());
}

}  // namespace

void norm(const Launch& launch, const NormArgs& args) {
  const bool lean = args.out.data == nullptr && args.sum.data == nullptr && args.residual.data == nullptr &&
                    args.inner.gain == nullptr;
  with_row_type(launch, args.rows.most, {args.in, args.residual, args.sum, args.out},
                [&]<typename Row>(const Grid& grid, std::type_identity<Row>) {
                  enqueue(launch, grid, lean ? quantize_kernel<Row> : norm_kernel<Row>, args,
                          launch.backwards);
                });
}

void add_rms_norm(const Launch& launch, const AddRmsNormArgs& args) {
  with_row_type(launch, args.rows, {args.x, args.residual, args.gain},
                [&]<typename Row>(const Grid& grid, std::type_identity<Row>) {
                  enqueue(launch, grid, add_rms_norm_kernel<Row>, args);
                });
}

void embed(const Launch& launch, const EmbedArgs& args) {
  with_row_type(launch, args.rows.most, {args.out},
                [&]<typename Row>(const Grid& grid, std::type_identity<Row>) {
                  enqueue(launch, grid, embed_kernel<Row>, args);
                });
}

}  // namespace fuseline::gpu
