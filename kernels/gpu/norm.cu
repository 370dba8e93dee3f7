// The kernels that sum a few rows and normalise the result.
#include <algorithm>

#include "kernels/gpu/row.cuh"

namespace fuseline::gpu {
namespace {

template <typename Row>
__global__ void __launch_bounds__(kLargestTeam)
    norm_kernel(const __grid_constant__ NormArgs args, const bool backwards) {
  let_next_kernel_start();
  const int from_last = args.rows.count() - 1 - team_row();
  wait_for_previous_kernel();
  if (from_last < 0) return;
  const int index = backwards ? from_last : team_row();
  const auto in = Row::load(args.in, index);
  const auto residual = Row::load(args.residual, index);
  Row row(args.in.columns);
  row.add(in);
  row.normalize(args.inner);
  row.add(residual);
  row.store(args.sum, index);
  row.normalize(args.norm);
  row.store(args.out, index);
  if constexpr (kHasBytes) {
    if (!args.bytes) return;
    if (args.bytes.factors != nullptr) row.apply(row.load_affine(args.bytes.factors, args.bytes.offsets));
    row.store_bytes(args.bytes, index);
  }
}

// The same with nothing but `in`, `bytes`, and either a norm or smoothing. Gain and bias are four times as
// large as a row, so a team keeps them in registers for many rows, and loads each while it works on the last.
template <typename Row>
__global__ void __launch_bounds__(kLargestTeam)
    quantize_kernel(const __grid_constant__ NormArgs args, const bool backwards) {
  let_next_kernel_start();
  const bool normed = args.norm.gain != nullptr;
  const int live = args.rows.count();
  const int teams = gridDim.x * blockDim.y;
  const auto row_at = [&](int place) { return backwards ? live - 1 - place : place; };
  Row row(args.in.columns);
  const auto affine = row.load_affine(normed ? args.norm.gain : args.bytes.factors,
                                      normed ? args.norm.bias : args.bytes.offsets);
  wait_for_previous_kernel();
  if (team_row() >= live) return;
  auto next = Row::load(args.in, row_at(team_row()));
#pragma unroll 1
  for (int place = team_row(); place < live; place += teams) {
    row.set(next);
    if (place + teams < live) next = Row::load(args.in, row_at(place + teams));
    const auto [scale, mean] = normed ? row.centre(args.norm) : float2{1, 0};
    if (args.merged_moments != nullptr && threadIdx.x == 0)
      args.merged_moments[row_at(place)] = {scale, -mean * scale};
    row.apply(affine, scale);
    row.store_bytes(args.bytes, row_at(place));
  }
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
  const bool live = team_row() < args.rows.count();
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
                    args.inner.gain == nullptr &&
                    (args.norm.gain == nullptr) != (args.bytes.factors == nullptr);
  with_row_type(launch, args.rows.most, {args.in, args.residual, args.sum, args.out},
                [&]<typename Row>(Grid grid, std::type_identity<Row>) {
                  auto* kernel = norm_kernel<Row>;
                  if constexpr (kHasBytes) {
                    const int at_once =
                        launch.multiprocessors * (kLargestTeam / (grid.threads * grid.rows_of_threads));
                    if (lean) grid.blocks = std::min(grid.blocks, at_once), kernel = quantize_kernel<Row>;
                  }
                  enqueue(launch, grid, kernel, args, launch.backwards);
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
