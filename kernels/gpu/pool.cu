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

// Threads stand in teams, each as wide as a row, that take the rows in rotation.
struct Teams {
  int width;
  int count = kThreads / width;
  int mine = threadIdx.x / width;
  int column = threadIdx.x % width * kVector;
};

// Leaves each team's result in `partials`, as [team, width * kVector].
template <typename T, bool kMax>
__device__ void reduce_rows(const PoolArgs& args, const Teams& teams, int first, int count, float* partials) {
  __shared__ Standardizer rows[kThreads];
  float total[kVector];
#pragma unroll
  for (float& value : total) value = kMax ? -INFINITY : 0;

  for (int done = 0; done < count; done += kThreads) {
    const int chunk = min(count - done, kThreads);
    __syncthreads();
    if (threadIdx.x < chunk)
      rows[threadIdx.x] = standardizer_of(args.moments, first + done + threadIdx.x, args.in.columns);
    __syncthreads();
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
        const Standardizer row = rows[r + j * teams.count];
        float v[kVector];
        unpack<T>(packed[j], v);
#pragma unroll
        for (int i = 0; i < kVector; ++i)
          total[i] = combine<kMax>(total[i], fmaf(v[i], row.scale, row.shift));
      }
    }
  }
  auto* out = reinterpret_cast<float4*>(partials + threadIdx.x * kVector);
  out[0] = {total[0], total[1], total[2], total[3]};
  out[1] = {total[4], total[5], total[6], total[7]};
  __syncthreads();
}

__device__ float block_sum(float value) {
  __shared__ float sums[kWarps];
  value = lane_sum(value);
  if (threadIdx.x % kLanes == 0) sums[threadIdx.x / kLanes] = value;
  __syncthreads();
  return lane_sum<kWarps>(sums[threadIdx.x % kWarps]);
}

template <typename T, bool kMax>
__global__ void __launch_bounds__(kThreads) pool_kernel(const __grid_constant__ PoolArgs args) {
  __shared__ __align__(16) float partials[kThreads * kVector];
  const int columns = args.in.columns;
  const Teams teams = {ceil_div(columns, kVector)};

  let_next_kernel_start();
  const int sequences = *args.sequences.live;
  SequenceEntry entry = args.entries[blockIdx.x];
  // A row with a pending norm is no wider than the block.
  const bool pending = args.moments.parts != nullptr && threadIdx.x < columns;
  const float gain = pending ? args.norm.gain[threadIdx.x] : 1;
  const float bias = pending ? args.norm.bias[threadIdx.x] : 0;
  wait_for_previous_kernel();

  for (int sequence = blockIdx.x; sequence < sequences; sequence += gridDim.x) {
    if (sequence != blockIdx.x) entry = args.entries[sequence];
    int first = args.row_a_sequence ? sequence : entry.first_row;
    int count = args.row_a_sequence ? 1 : entry.length;
    if (args.pooling == Pooling::kLast) first += count - 1;
    if (args.pooling == Pooling::kLast || args.pooling == Pooling::kFirst) count = 1;
    reduce_rows<T, kMax>(args, teams, first, count, partials);

    float squares = 0;
    for (int column = threadIdx.x; column < columns; column += kThreads) {
      float value = partials[column];
      for (int team = 1; team < min(teams.count, count); ++team) {
        value = combine<kMax>(value, partials[team * teams.width * kVector + column]);
      }
      value = fmaf(value, gain, bias * count);  // A sum commutes with them.
      if (args.pooling == Pooling::kMean) value /= count;
      if (args.pooling == Pooling::kSumOverRootLength) value /= sqrtf(count);
      partials[column] = value;
      squares = fmaf(value, value, squares);
    }
    const float scale =
        args.normalize && entry.normalize != 0 ? 1 / fmaxf(sqrtf(block_sum(squares)), 1e-12F) : 1;
    for (int column = threadIdx.x; column < columns; column += kThreads) {
      const float value = partials[column] * scale;
      static_cast<T*>(args.out.data)[int64_t{sequence} * args.out.stride + column] = T(value);
      if (args.floats != nullptr) args.floats[int64_t{sequence} * columns + column] = value;
    }
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads) widen_kernel(const WidenArgs args) {
  let_next_kernel_start();
  const int rows = *args.rows.live;
  wait_for_previous_kernel();
  for (int row = blockIdx.x; row < rows; row += gridDim.x) {
    const T* in = static_cast<const T*>(args.in.data) + int64_t{row} * args.in.stride;
    for (int column = threadIdx.x; column < args.in.columns; column += kThreads) {
      args.out[int64_t{row} * args.in.columns + column] = static_cast<float>(load_fresh(in + column));
    }
  }
}

Grid looping_grid(const Launch& launch, const LiveCount& count) {
  return {std::min(count.most, launch.multiprocessors), kThreads};
}

}  // namespace

void pool(const Launch& launch, const PoolArgs& args) {
  static_assert(kMomentColumns * kMostMomentParts <= kThreads && kWidestRow <= kThreads * kVector);
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, looping_grid(launch, args.sequences),
            args.pooling == Pooling::kMax ? pool_kernel<T, true> : pool_kernel<T, false>, args);
  });
}

void widen(const Launch& launch, const WidenArgs& args) {
  with_type(launch,
            [&]<typename T>(T) { enqueue(launch, looping_grid(launch, args.rows), widen_kernel<T>, args); });
}

}  // namespace fuseline::gpu
