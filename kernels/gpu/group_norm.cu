// Threads stand in teams as wide as a row, which take a slab's rows in turn. A picture's size alone fixes its
// slabs, and with them the order of every sum. Each row of blocks takes one picture.
#include <algorithm>

#include "kernels/gpu/activation.cuh"
#include "kernels/gpu/group_norm.h"

namespace fuseline::gpu {
namespace {

constexpr int kThreads = kWidestGroupNorm / kVector;
constexpr int kAtOnce = 4;  // A thread's rows.

struct Slabs {
  int count, height;
  int width;  // Of a team.

  constexpr int teams() const { return kThreads / width; }
  __device__ int own_team() const { return threadIdx.x / width; }
  __device__ int own_column() const { return threadIdx.x % width * kVector; }
  __device__ int first_row(int slab, int rows) const { return blockIdx.y * rows + slab * height; }
  __device__ int rows_of(int slab, int rows) const { return min(height, rows - slab * height); }
};

// The scratch holds each column's scale and shift, and then each slab's mean and sum of squared deviations.
__device__ __forceinline__ float2* affine_of(const GroupNormArgs& args, int column,
                                             int picture = blockIdx.y) {
  return args.scratch + picture * round_up(args.in.columns, kVector) + column;
}
__device__ __forceinline__ float2* moments_of(const GroupNormArgs& args, const Slabs& slabs, int group,
                                              int slab) {
  return affine_of(args, 0, kMostPicturesALaunch) + group * kMostSlabs + blockIdx.y * slabs.count + slab;
}

// Calls `body(row, values)` for the thread's vectors of a slab.
template <typename T, typename Body>
__device__ __forceinline__ void for_own_rows(const GroupNormArgs& args, const Slabs& slabs, int slab,
                                             Body body) {
  if (slabs.own_team() >= slabs.teams()) return;
  const int first = slabs.first_row(slab, args.rows), rows = slabs.rows_of(slab, args.rows),
            teams = slabs.teams();
#pragma unroll 1
  for (int row = slabs.own_team(); row < rows; row += kAtOnce * teams) {
    uint4 packed[kAtOnce] = {};
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      if (row + j * teams < rows)
        packed[j] = load_fresh(vector_at(args.in, first + row + j * teams, slabs.own_column()));
    }
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      float values[kVector];
      unpack<T>(packed[j], values);
      if (row + j * teams < rows) body(first + row + j * teams, values);
    }
  }
}

// A value for each column of each team. Neighbouring threads have neighbouring banks.
struct ColumnTable {
  float2 values[kVector][kThreads];

  __device__ float2& of_first_team(int column) { return values[column % kVector][column / kVector]; }
};

// Sums are taken from a column's first number in the slab, so that a large mean does not cancel.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    measure_kernel(const __grid_constant__ GroupNormArgs args, const Slabs slabs) {
  __shared__ ColumnTable table;
  __shared__ uint4 first_row[kThreads];
  const int slab = blockIdx.x, size = args.in.columns / args.groups;
  wait_for_previous_kernel();
  const uint4 first = load_fresh(vector_at(args.in, slabs.first_row(slab, args.rows), slabs.own_column()));
  float2 own[kVector] = {};
  for_own_rows<T>(args, slabs, slab, [&](int /*row*/, const float (&values)[kVector]) {
    float origins[kVector];
    unpack<T>(first, origins);
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const float offset = values[i] - origins[i];
      own[i] = {own[i].x + offset, fmaf(offset, offset, own[i].y)};
    }
  });
  let_next_kernel_start();
  first_row[threadIdx.x] = first;
#pragma unroll
  for (int i = 0; i < kVector; ++i) table.values[i][threadIdx.x] = own[i];
  sync_block();

  // Each column's mean and sum of squared deviations.
  const float rows = slabs.rows_of(slab, args.rows);
  for (int place = threadIdx.x; place < kVector * slabs.width; place += kThreads) {
    const int i = place / slabs.width, vector = place % slabs.width;
    float offsets = 0, squares = 0;
    for (int thread = vector; thread < slabs.teams() * slabs.width; thread += slabs.width)
      offsets += table.values[i][thread].x, squares += table.values[i][thread].y;
    const float origin = static_cast<float>(reinterpret_cast<const T*>(first_row + vector)[i]);
    table.values[i][vector] = {origin + offsets / rows, fmaf(-offsets / rows, offsets, squares)};
  }
  sync_block();

  for (int group = threadIdx.x / kLanes; group < args.groups; group += kThreads / kLanes) {
    const auto sum_over_columns = [&](auto term) {
      float sum = 0;
      for (int i = threadIdx.x % kLanes; i < size; i += kLanes)
        sum += term(table.of_first_team(group * size + i));
      return lane_sum(sum);
    };
    const float mean = sum_over_columns([](float2 column) { return column.x; }) / size;
    const float squares = sum_over_columns(
        [&](float2 column) { return fmaf(rows * (column.x - mean), column.x - mean, column.y); });
    if (threadIdx.x % kLanes == 0) *moments_of(args, slabs, group, slab) = {mean, squares};
  }
}

// A warp takes a group.
__global__ void merge_kernel(const __grid_constant__ GroupNormArgs args, const Slabs slabs) {
  constexpr int kOwn = kMostSlabs / kLanes;
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int group = blockIdx.x, size = args.in.columns / args.groups;
  const auto slab_of = [](int i) { return static_cast<int>(i * kLanes + threadIdx.x); };
  const auto share_of = [&, a_row = 1.0F / args.rows](int i) {
    return a_row * max(slabs.rows_of(min(slab_of(i), slabs.count), args.rows), 0);
  };
  const float origin = load_fresh(moments_of(args, slabs, group, 0)).x;
  float2 parts[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i)
    parts[i] =
        slab_of(i) < slabs.count ? load_fresh(moments_of(args, slabs, group, slab_of(i))) : float2{origin, 0};
  float mean = 0, within = 0, between = 0;
#pragma unroll
  for (int i = 0; i < kOwn; ++i) mean = fmaf(share_of(i), parts[i].x - origin, mean);
  mean = origin + lane_sum(mean);
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    within += parts[i].y;
    between = fmaf(share_of(i), (parts[i].x - mean) * (parts[i].x - mean), between);
  }
  const float variance = lane_sum(between + within / (1.0F * size * args.rows));
  const float inverse = rsqrtf((variance < 0 ? 0 : variance) + args.epsilon);
  for (int column = group * size + threadIdx.x; column < (group + 1) * size; column += kLanes) {
    const float scale = inverse * args.gain[column];
    *affine_of(args, column) = {scale, fmaf(-mean, scale, args.bias != nullptr ? args.bias[column] : 0)};
  }
}

// From the last slab on, which is still in the L2 cache.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    apply_kernel(const __grid_constant__ GroupNormArgs args, const Slabs slabs) {
  // If each thread read its own, they would all queue at the same few lines of the L2 cache.
  __shared__ ColumnTable table;
  wait_for_previous_kernel();
  for (int column = threadIdx.x; column < slabs.width * kVector; column += kThreads)
    table.of_first_team(column) = load_fresh(affine_of(args, min(column, args.in.columns - 1)));
  sync_block();
  float2 affine[kVector];
#pragma unroll
  for (int i = 0; i < kVector; ++i) affine[i] = table.of_first_team(slabs.own_column() + i);
  for_own_rows<T>(args, slabs, slabs.count - 1 - blockIdx.x, [&](int row, float (&values)[kVector]) {
#pragma unroll
    for (int i = 0; i < kVector; ++i) values[i] = fmaf(values[i], affine[i].x, affine[i].y);
    activate(args.activation == Activation::kNone ? Activation::kNone : Activation::kSilu,
             [&](auto function) {
#pragma unroll
               for (float& value : values) value = function(value);
             });
    *vector_at(args.out, row, slabs.own_column()) = pack<T>(values);
  });
  let_next_kernel_start();
}

}  // namespace

void group_norm(const Launch& launch, const GroupNormArgs& args) {
  Slabs slabs = {.width = ceil_div(args.in.columns, kVector)};
  slabs.height = round_up(ceil_div(args.rows, kMostSlabs), kAtOnce * slabs.teams());
  slabs.count = ceil_div(args.rows, slabs.height);
  const int at_once = std::min(kMostSlabs / slabs.count, kMostPicturesALaunch);
  Launch chained = launch;
  chained.chained = true;
  GroupNormArgs part = args;
  for (int64_t first = 0; first < args.pictures; first += at_once) {
    part.in = from_row(args.in, first * args.rows);
    part.out = from_row(args.out, first * args.rows);
    const auto grid = [&](int blocks, int threads) {
      const auto pictures = static_cast<int>(std::min<int64_t>(at_once, args.pictures - first));
      return Grid{.blocks = blocks, .threads = threads, .rows_of_blocks = pictures};
    };
    with_type(launch, [&]<typename T>(T) {
      enqueue(launch, grid(slabs.count, kThreads), measure_kernel<T>, part, slabs);
      enqueue(chained, grid(args.groups, launch.lanes), merge_kernel, part, slabs);
      enqueue(chained, grid(slabs.count, kThreads), apply_kernel<T>, part, slabs);
    });
  }
}

}  // namespace fuseline::gpu
