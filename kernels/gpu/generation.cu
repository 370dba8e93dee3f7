// A step of generation is a chain of short kernels, so each has all of its loads on their way at once. What
// earlier batches left in the cache is as settled as a weight, and is read before the wait.
#include <cfloat>

#include "kernels/gpu/generation.h"
#include "kernels/gpu/shim.cuh"
#include "kernels/include/generation.h"

namespace fuseline::gpu {
namespace {

constexpr int kCopyThreads = 128;
constexpr int kAttentionThreads = 256;
constexpr int kChoiceThreads = 1024;
constexpr int kAtOnce = 4;  // A thread's keys, or its vectors of logits.
constexpr int kWidestTeam = 32;

// A block has the row `blockIdx.x`. If that is not live, it waits as every kernel must.
__device__ __forceinline__ bool take_seat(const Seats& seats, SeatEntry& seat) {
  let_next_kernel_start();
  seat = seats.entries[blockIdx.x];
  if (static_cast<int>(blockIdx.x) < *seats.count.live) return true;
  wait_for_previous_kernel();
  return false;
}

__device__ __forceinline__ uint4* vector_in(uint16_t* row, int column) {
  return reinterpret_cast<uint4*>(row + column);
}

__global__ void __launch_bounds__(kCopyThreads)
    store_source_kernel(const __grid_constant__ StoreSourceArgs args) {
  SeatEntry seat;
  if (!take_seat(args.seats, seat)) return;
  wait_for_previous_kernel();
  const int size = args.cache.head_size;
  for (int column = threadIdx.x * kVector; column < args.k.columns; column += kCopyThreads * kVector) {
    const uint4 key = load_fresh(vector_at(args.k, blockIdx.x, column));
    const uint4 value = load_fresh(vector_at(args.v, blockIdx.x, column));
    uint16_t* to = args.cache.key(seat.slot, column / size, seat.place);
    *vector_in(to, column % size) = key;
    *vector_in(to, size + column % size) = value;
  }
}

__global__ void __launch_bounds__(kCopyThreads)
    embed_choice_kernel(const __grid_constant__ EmbedChoiceArgs args) {
  SeatEntry seat;
  if (!take_seat(args.seats, seat)) return;
  int id = seat.forced_id;
  if (id < 0) id = seat.place == 0 ? args.start_id : load_fresh(args.choices.at(seat.slot, seat.place - 1));
  wait_for_previous_kernel();
  for (int column = threadIdx.x * kVector; column < args.out.columns; column += kCopyThreads * kVector)
    *vector_at(args.out, blockIdx.x, column) = load_constant(vector_at(args.words, id, column));
}

// A softmax over some of the keys, and one vector of the sum of their values.
struct PartialSum {
  float peak = -FLT_MAX;
  float total = 0;
  float sum[kVector] = {};

  __device__ float weight(float score) const { return exp2f((score - peak) * kLog2E); }

  __device__ void raise_peak(float score) {
    const float before = peak;
    peak = fmaxf(peak, score);
    const float shrink = weight(before);
    total *= shrink;
#pragma unroll
    for (float& part : sum) part *= shrink;
  }

  // `values` count for `count` keys with that score, which is not above the peak.
  __device__ void add(float score, float count, const float (&values)[kVector]) {
    const float share = weight(score);
    total = fmaf(share, count, total);
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum[i] = fmaf(share, values[i], sum[i]);
  }

  __device__ void merge(const PartialSum& other) {
    raise_peak(other.peak);
    add(other.peak, other.total, other.sum);
  }

  __device__ PartialSum exchanged(int lane_mask) const {
    PartialSum other = {exchange(peak, lane_mask), exchange(total, lane_mask)};
#pragma unroll
    for (int i = 0; i < kVector; ++i) other.sum[i] = exchange(sum[i], lane_mask);
    return other;
  }
};

// A thread's vector of a key and of its value.
struct KeyPart {
  uint4 key = {}, value = {};
  float bias = -INFINITY;  // So for no key.
};

// A team is `team` neighbouring lanes, which hold a head between them.
template <typename T, int kCount>
__device__ __forceinline__ void attend(PartialSum& own, const float (&query)[kVector],
                                       const KeyPart (&parts)[kCount], int team, float scale) {
  float scores[kCount] = {};
  float values[kVector];
#pragma unroll
  for (int j = 0; j < kCount; ++j) {
    unpack<T>(parts[j].key, values);
#pragma unroll
    for (int i = 0; i < kVector; ++i) scores[j] = fmaf(query[i], values[i], scores[j]);
  }
  for (int mask = 1; mask < team; mask *= 2) {
#pragma unroll
    for (float& score : scores) score += exchange(score, mask);
  }
  float peak = -FLT_MAX;
#pragma unroll
  for (int j = 0; j < kCount; ++j) {
    scores[j] = parts[j].bias == -INFINITY ? -INFINITY : fmaf(scores[j], scale, parts[j].bias);
    peak = fmaxf(peak, scores[j]);
  }
  own.raise_peak(peak);
#pragma unroll
  for (int j = 0; j < kCount; ++j) {
    unpack<T>(parts[j].value, values);
    own.add(scores[j], 1, values);
  }
}

// The first team returns the sum of all. The order of merging depends on nothing in the batch.
__device__ __forceinline__ PartialSum merge_teams(PartialSum own, int team) {
  constexpr int kWarps = kAttentionThreads / kLanes;
  __shared__ float parts[kWarps][2 + kVector][kWidestTeam];
  for (int mask = team; mask < kLanes; mask *= 2) own.merge(own.exchanged(mask));
  const int lane = threadIdx.x % kLanes;
  if (lane < team) {
    auto& to = parts[threadIdx.x / kLanes];
    to[kVector][lane] = own.peak;
    to[kVector + 1][lane] = own.total;
#pragma unroll
    for (int i = 0; i < kVector; ++i) to[i][lane] = own.sum[i];
  }
  sync_block();
  if (static_cast<int>(threadIdx.x) >= team) return own;
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) {
    PartialSum other = {parts[warp][kVector][lane], parts[warp][kVector + 1][lane]};
#pragma unroll
    for (int i = 0; i < kVector; ++i) other.sum[i] = parts[warp][i][lane];
    own.merge(other);
  }
  return own;
}

// A block takes one head of one sequence, and its teams take the keys in turn.
template <typename T>
__global__ void __launch_bounds__(kAttentionThreads)
    cached_attention_kernel(const __grid_constant__ CachedAttentionArgs args, const int team) {
  SeatEntry seat;
  if (!take_seat(args.seats, seat)) return;
  const int head = blockIdx.y, size = args.cache.head_size;
  const int teams = kAttentionThreads / team, own_team = threadIdx.x / team;
  const int column = threadIdx.x % team * kVector;
  const bool has_columns = column < size, appends = args.k.data != nullptr;
  const int keys = appends ? seat.place : seat.source_length;
  uint16_t* const rows = args.cache.key(seat.slot, head, appends ? args.cache.source_tokens : 0);
  const auto in_cache = [&](int key, int part) {
    return vector_in(rows + int64_t{key} * 2 * size, part * size + column);
  };
  const auto bias_of = [&](int key) {
    return args.bias == nullptr
               ? 0.0F
               : load_constant(args.bias + head * args.bias_columns + min(keys - key, args.bias_columns - 1));
  };
  KeyPart next[kAtOnce];
  const auto fetch = [&](int first) {
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      const int key = first + j * teams + own_team;
      next[j] = {};
      if (key < keys) next[j].bias = bias_of(key);
      if (key < keys && has_columns)
        next[j].key = load_fresh(in_cache(key, 0)), next[j].value = load_fresh(in_cache(key, 1));
    }
  };
  fetch(0);
  KeyPart newest[1];
  if (appends && own_team == 0) newest[0].bias = bias_of(keys);
  wait_for_previous_kernel();

  const auto in_row = [&](const Matrix& matrix) {
    return vector_at(matrix, blockIdx.x, head * size + column);
  };
  const uint4 packed_query = has_columns ? load_fresh(in_row(args.q)) : uint4{};
  if (appends && own_team == 0 && has_columns) {
    newest[0].key = load_fresh(in_row(args.k));
    newest[0].value = load_fresh(in_row(args.v));
    *in_cache(keys, 0) = newest[0].key;
    *in_cache(keys, 1) = newest[0].value;
  }
  float query[kVector];
  unpack<T>(packed_query, query);
  PartialSum own;
#pragma unroll 1
  for (int first = 0; first < keys; first += kAtOnce * teams) {
    KeyPart parts[kAtOnce];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) parts[j] = next[j];
    fetch(first + kAtOnce * teams);
    attend<T>(own, query, parts, team, args.scale);
  }
  if (appends && threadIdx.x < kLanes) attend<T>(own, query, newest, team, args.scale);
  own = merge_teams(own, team);
  if (own_team != 0 || !has_columns) return;
  const float inverse = own.total == 0 ? 0 : 1 / own.total;
#pragma unroll
  for (float& part : own.sum) part *= inverse;
  *in_row(args.out) = pack<T>(own.sum);
}

struct Best {
  float logit;
  int column;

  __device__ void consider(float other_logit, int other_column) {
    if (other_logit > logit || (other_logit == logit && other_column < column))
      *this = {other_logit, other_column};
  }
  __device__ void over_lanes() {
#pragma unroll
    for (int mask = 1; mask < kLanes; mask *= 2) {
      const float other_logit = exchange(logit, mask);
      consider(other_logit, exchange(column, mask));
    }
  }
};

template <typename T>
__global__ void __launch_bounds__(kChoiceThreads) choose_kernel(const __grid_constant__ ChooseArgs args) {
  constexpr int kWarps = kChoiceThreads / kLanes, kStride = kChoiceThreads * kVector;
  __shared__ Best of_warps[kWarps];
  SeatEntry seat;
  if (!take_seat(args.seats, seat)) return;
  wait_for_previous_kernel();
  const int end = args.logits.columns;
  Best best = {-INFINITY, 0};
  for (int first = threadIdx.x * kVector; first < end; first += kAtOnce * kStride) {
    uint4 packed[kAtOnce];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j)
      packed[j] = first + j * kStride < end
                      ? load_fresh(vector_at(args.logits, blockIdx.x, first + j * kStride))
                      : uint4{};
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      float logits[kVector];
      unpack<T>(packed[j], logits);
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        // A NaN counts as infinity, which gives no token either.
        const float logit = logits[i] == logits[i] ? logits[i] : INFINITY;
        const int column = first + j * kStride + i;
        if (column >= args.skipped && column < end && logit > best.logit) best = {logit, column};
      }
    }
  }
  best.over_lanes();
  if (threadIdx.x % kLanes == 0) of_warps[threadIdx.x / kLanes] = best;
  sync_block();
  if (threadIdx.x >= kLanes) return;
  best = of_warps[threadIdx.x % kWarps];
  best.over_lanes();
  if (threadIdx.x != 0) return;
  const int token = fabsf(best.logit) <= FLT_MAX ? best.column - args.skipped : kNoToken;
  args.tokens[blockIdx.x] = token;
  *args.choices.at(seat.slot, seat.place) = max(token, 0);
}

}  // namespace

void store_source(const Launch& launch, const StoreSourceArgs& args) {
  enqueue(launch, {args.seats.count.most, kCopyThreads}, store_source_kernel, args);
}

void embed_choice(const Launch& launch, const EmbedChoiceArgs& args) {
  enqueue(launch, {args.seats.count.most, kCopyThreads}, embed_choice_kernel, args);
}

void cached_attention(const Launch& launch, const CachedAttentionArgs& args) {
  int team = 1;
  while (team * kVector < args.cache.head_size) team *= 2;
  const Grid grid = {
      .blocks = args.seats.count.most, .threads = kAttentionThreads, .rows_of_blocks = args.cache.heads};
  with_type(launch, [&]<typename T>(T) { enqueue(launch, grid, cached_attention_kernel<T>, args, team); });
}

void choose(const Launch& launch, const ChooseArgs& args) {
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, {args.seats.count.most, kChoiceThreads}, choose_kernel<T>, args);
  });
}

}  // namespace fuseline::gpu
