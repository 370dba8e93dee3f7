// The kernels that make a pass's results: pooling, a block a sequence, and the copy to fp32.
#include <algorithm>

#include "kernels/gpu/moments.cuh"
#include "kernels/gpu/row_ops.h"

namespace fuseline::gpu {
namespace {

constexpr int kThreads = 1024;
constexpr int kWarps = kThreads / kLanes;
constexpr int kRowsInFlight = 6;  // A thread.

// Unlike fmaxf, it keeps a NaN: an overflow must reach the caller.
template <bool kMax>
__device__ float combine(float a, float b) {
  return !kMax ? a + b : (a > b || a != a) ? a : b;
}

// Threads stand in teams, each as wide as the block's columns, that take the rows in rotation.
struct Teams {
  int first_column;
  int width;
  int count = kThreads / width;
  int mine = threadIdx.x / width;
  int column = first_column + threadIdx.x % width * kVector;
};

// The rows that a sequence's result is made of.
struct Span {
  int first, count;
  int first_weight = 1;  // Each row counts `weight_step` times more than the last.
  int weight_step = 0;

  __device__ Span(const PoolArgs& args, const SequenceEntry& entry, int sequence)
      : first(sequence), count(1) {
    if (args.row_a_sequence) return;
    const int skipped = args.pooling == Pooling::kLast ? entry.length - 1
                        : args.skips_prompt            ? entry.prompt_rows
                                                       : 0;
    first = entry.first_row + skipped;
    if (args.pooling != Pooling::kFirst) count = entry.length - skipped;
    if (args.pooling == Pooling::kWeightedMean) first_weight += skipped, weight_step = 1;
  }

  __device__ float weight(int index) const { return first_weight + index * weight_step; }
  __device__ float total_weight() const { return 0.5F * count * (weight(0) + weight(count - 1)); }
};

// Leaves each team's result in `partials`, as [team, width * kVector].
template <typename T, bool kMax>
__device__ void reduce_rows(const PoolArgs& args, const Teams& teams, const Span& span, float* partials) {
  const int first = span.first, count = span.count;
  __shared__ float2 rows[kThreads];  // Each one's scale and shift.
  float total[kVector];
#pragma unroll
  for (float& value : total) value = kMax ? -INFINITY : 0;

  for (int done = 0; done < count; done += kThreads) {
    const int chunk = min(count - done, kThreads);
    sync_block();
    if (threadIdx.x < chunk) {
      const auto [scale, shift] = standardizer_of(args.moments, first + done + threadIdx.x, args.in.columns);
      const float weight = span.weight(done + threadIdx.x);
      rows[threadIdx.x] = {scale * weight, shift * weight};
    }
    sync_block();
    for (int r = teams.mine; teams.mine < teams.count && r < chunk; r += kRowsInFlight * teams.count) {
      uint4 packed[kRowsInFlight];
#pragma unroll
      for (int j = 0; j < kRowsInFlight; ++j) {
        const int row = r + j * teams.count;
        packed[j] = row < chunk ? load_fresh(vector_at(args.in, first + done + row, teams.column)) : uint4{};
      }
#pragma unroll
      for (int j = 0; j < kRowsInFlight; ++j) {
        if (r + j * teams.count >= chunk) break;
        const float2 row = rows[r + j * teams.count];
        float v[kVector];
        unpack<T>(packed[j], v);
#pragma unroll
        for (int i = 0; i < kVector; ++i) total[i] = combine<kMax>(total[i], fmaf(v[i], row.x, row.y));
      }
    }
  }
  auto* out = reinterpret_cast<float4*>(partials + threadIdx.x * kVector);
  out[0] = {total[0], total[1], total[2], total[3]};
  out[1] = {total[4], total[5], total[6], total[7]};
  sync_block();
}

__device__ float block_sum(float value) {
  __shared__ float sums[kWarps];
  value = lane_sum(value);
  if (threadIdx.x % kLanes == 0) sums[threadIdx.x / kLanes] = value;
  sync_block();
  return lane_sum<kWarps>(sums[threadIdx.x % kWarps]);
}

template <typename T, bool kMax>
__global__ void __launch_bounds__(kThreads)
    pool_kernel(const __grid_constant__ PoolArgs args, const int block_columns) {
  __shared__ __align__(16) float partials[kThreads * kVector];
  const int first_column = blockIdx.y * block_columns;
  const int columns = min(args.in.columns - first_column, block_columns);
  const Teams teams = {first_column, ceil_div(columns, kVector)};

  let_next_kernel_start();
  const int sequences = *args.sequences.live;
  SequenceEntry entry = args.entries[blockIdx.x];
  // A row with a pending norm is no wider than the block.
  const bool pending = args.moments.parts != nullptr && threadIdx.x < columns;
  const float gain = pending ? args.norm.gain[threadIdx.x] : 1;
  const float bias = pending && args.norm.bias != nullptr ? args.norm.bias[threadIdx.x] : 0;
  wait_for_previous_kernel();

  for (int sequence = blockIdx.x; sequence < sequences; sequence += gridDim.x) {
    if (sequence != blockIdx.x) entry = args.entries[sequence];
    const Span span(args, entry, sequence);
    reduce_rows<T, kMax>(args, teams, span, partials);

    float squares = 0;
    for (int column = threadIdx.x; column < columns; column += kThreads) {
      float value = partials[column];
      for (int team = 1; team < min(teams.count, span.count); ++team) {
        value = combine<kMax>(value, partials[team * teams.width * kVector + column]);
      }
      value = fmaf(value, gain, bias * span.total_weight());  // A sum commutes with them.
      if (args.pooling == Pooling::kMean || args.pooling == Pooling::kWeightedMean)
        value /= span.total_weight();
      if (args.pooling == Pooling::kSumOverRootLength) value /= sqrtf(span.count);
      partials[column] = value;
      squares = fmaf(value, value, squares);
    }
    const float scale =
        args.normalize && entry.normalize != 0 ? 1 / fmaxf(sqrtf(block_sum(squares)), 1e-12F) : 1;
    for (int column = threadIdx.x; column < columns; column += kThreads) {
      const float value = partials[column] * scale;
      const int to = args.first_column + first_column + column;
      static_cast<T*>(args.out.data)[int64_t{sequence} * args.out.stride + to] = T(value);
      if (args.floats != nullptr) args.floats[int64_t{sequence} * args.out.columns + to] = value;
    }
  }
}

constexpr int kWideningThreads = 256;
constexpr int kWideningWarps = kWideningThreads / kLanes;

// A warp a row.
template <typename T>
__global__ void __launch_bounds__(kWideningThreads) widen_kernel(const __grid_constant__ WidenArgs args) {
  let_next_kernel_start();
  const int rows = *args.rows.live;
  wait_for_previous_kernel();
  for (int row = blockIdx.x * kWideningWarps + threadIdx.x / kLanes; row < rows;
       row += gridDim.x * kWideningWarps) {
    const T* __restrict__ in = static_cast<const T*>(args.in.data) + int64_t{row} * args.in.stride;
    float* __restrict__ out = args.out + int64_t{row} * args.in.columns;
    const auto [scale, shift] = standardizer_of(args.moments, row, args.in.columns);
#pragma unroll 8
    for (int column = threadIdx.x % kLanes; column < args.in.columns; column += kLanes) {
      float value = static_cast<float>(load_fresh(in + column));
      if (args.norm.gain != nullptr)
        value = fmaf(value, scale, shift) * load_constant(args.norm.gain + column);
      if (args.norm.bias != nullptr) value += load_constant(args.norm.bias + column);
      out[column] = value;
    }
  }
}

}  // namespace

void pool(const Launch& launch, const PoolArgs& args) {
  static_assert(kMomentColumns * kMostMomentParts <= kThreads && kWidestPooledRow <= kThreads * kVector);
  const int block_columns = args.normalize ? kWidestPooledRow : 2048;
  const Grid grid = {.blocks = std::min(args.sequences.most, launch.multiprocessors),
                     .threads = kThreads,
                     .rows_of_blocks = ceil_div(args.in.columns, block_columns)};
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, grid, args.pooling == Pooling::kMax ? pool_kernel<T, true> : pool_kernel<T, false>, args,
            block_columns);
  });
}

void widen(const Launch& launch, const WidenArgs& args) {
  const Grid grid = {
      std::min(ceil_div(args.rows.most, kWideningThreads / launch.lanes), 8 * launch.multiprocessors),
      kWideningThreads};
  with_type(launch, [&]<typename T>(T) { enqueue(launch, grid, widen_kernel<T>, args); });
}

}  // namespace fuseline::gpu
