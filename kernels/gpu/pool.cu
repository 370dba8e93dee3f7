// The kernels that make a pass's results: pooling, a block a sequence, and the copy to fp32.
#include <algorithm>

#include "kernels/gpu/row.cuh"

namespace fuseline::gpu {
namespace {

constexpr int kWarps = 16;
constexpr int kThreads = kWarps * kLanes;

// Unlike fmaxf, it keeps a NaN: an overflow must reach the caller.
__device__ float combine(bool maximum, float a, float b) { return !maximum ? a + b : (a > b || a != a) ? a : b; }

template <typename T, int kSlots>
__global__ void __launch_bounds__(kThreads) pool_kernel(const PoolArgs args) {
  __shared__ float partials[kWarps][kSlotColumns];
  __shared__ float squares[kWarps];
  const int warp = threadIdx.x / kLanes;
  const int columns = args.in.columns;
  const bool maximum = args.pooling == Pooling::kMax;
  // A sum commutes with the norm's gain and bias, so they are applied once, at the end.
  const bool affine_last = args.norm.gain != nullptr && !maximum;

  let_next_kernel_start();
  const int sequences = *args.sequences.live;
  wait_for_previous_kernel();

  for (int sequence = blockIdx.x; sequence < sequences; sequence += gridDim.x) {
    const SequenceEntry entry = args.entries[sequence];
    int first = args.row_a_sequence ? sequence : entry.first_row;
    int count = args.row_a_sequence ? 1 : entry.length;
    if (args.pooling == Pooling::kLast) first += count - 1;
    if (args.pooling == Pooling::kLast || args.pooling == Pooling::kFirst) count = 1;

    Row<T, kSlots> total{columns};
    PackedRow<kSlots> next;
    if (warp < count) next.load(args.in, first + warp);
    for (int r = warp; r < count; r += kWarps) {
      Row<T, kSlots> row{columns};
      row.add(next);
      if (r + kWarps < count) next.load(args.in, first + r + kWarps);
      if (affine_last) {
        row.standardize(args.norm.epsilon);
      } else if (args.norm.gain != nullptr) {
        row.normalize(args.norm);
      }
#pragma unroll
      for (int s = 0; s < kSlots; ++s) {
#pragma unroll
        for (int i = 0; i < kVector; ++i) {
          total.v[s][i] = r == warp ? row.v[s][i] : combine(maximum, total.v[s][i], row.v[s][i]);
        }
      }
    }

    // Across the warps, a slot at a time: thread t ends with column t of each slot.
    float result[kSlots];
    float square_sum = 0;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      result[s] = 0;
      if (s * kSlotColumns >= columns) continue;
#pragma unroll
      for (int i = 0; i < kVector; ++i) partials[warp][slot_column(0) + i] = total.v[s][i];
      __syncthreads();
      const int column = s * kSlotColumns + threadIdx.x;
      if (threadIdx.x < kSlotColumns && column < columns) {
        float value = partials[0][threadIdx.x];
        for (int w = 1; w < min(kWarps, count); ++w) value = combine(maximum, value, partials[w][threadIdx.x]);
        if (affine_last) value = fmaf(value, args.norm.gain[column], args.norm.bias[column] * count);
        if (args.pooling == Pooling::kMean) value /= count;
        if (args.pooling == Pooling::kSumOverRootLength) value /= sqrtf(count);
        result[s] = value;
        square_sum = fmaf(value, value, square_sum);
      }
      __syncthreads();
    }

    float scale = 1;
    if (args.normalize && entry.normalize != 0) {
      square_sum = lane_sum(square_sum);
      if (threadIdx.x % kLanes == 0) squares[warp] = square_sum;
      __syncthreads();
      scale = 1 / fmaxf(sqrtf(lane_sum<kWarps>(squares[threadIdx.x % kWarps])), 1e-12F);
    }
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const int column = s * kSlotColumns + threadIdx.x;
      if (threadIdx.x >= kSlotColumns || column >= columns) continue;
      static_cast<T*>(args.out.data)[int64_t{sequence} * args.out.stride + column] = T(result[s] * scale);
      if (args.floats != nullptr) args.floats[int64_t{sequence} * columns + column] = result[s] * scale;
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
  return {std::min(count.most, 2 * launch.multiprocessors), kThreads};
}

}  // namespace

void pool(const Launch& launch, const PoolArgs& args) {
  with_row_type(launch, args.in.columns, [&]<typename T, typename Slots>(T, Slots) {
    enqueue(launch, looping_grid(launch, args.sequences), pool_kernel<T, Slots::value>, args);
  });
}

void widen(const Launch& launch, const WidenArgs& args) {
  with_type(launch, [&]<typename T>(T) { enqueue(launch, looping_grid(launch, args.rows), widen_kernel<T>, args); });
}

}  // namespace fuseline::gpu
