// The running softmax of flash attention, for the two rows that a thread has of 16 queries' scores with a
// block of keys.
#pragma once

#include "kernels/gpu/attention.h"
#include "kernels/gpu/shim.cuh"

namespace fuseline::gpu {

constexpr int kKeysAStep = 16;  // Of the product with the values.
constexpr int kKeySteps = kKeysABlock / kKeysAStep;

__device__ __forceinline__ float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Score i lies in the thread's row i / 2 % 2, this many keys after its first.
constexpr int key_of_score(int i) { return i / 4 * 8 + i % 2; }

template <int kScores>
__device__ __forceinline__ void mask_end(float (&scores)[kScores], int keys) {
  const int limit = keys - static_cast<int>(threadIdx.x % 4 * 2);
#pragma unroll
  for (int i = 0; i < kScores; ++i) {
    if (key_of_score(i) >= limit) scores[i] = -INFINITY;
  }
}

// `distance` is that of the thread's first key from its first query. The second query is 8 places on.
__device__ __forceinline__ void mask_scores(float (&scores)[kKeysABlock / 2], int distance,
                                            KeyWindow window) {
#pragma unroll
  for (int i = 0; i < kKeysABlock / 2; ++i) {
    const int from_first = key_of_score(i) - i / 2 % 2 * 8;
    if (from_first < -window.before - distance || from_first > window.after - distance) scores[i] = -INFINITY;
  }
}

// `bias` points to the value for that distance.
__device__ __forceinline__ void add_bias(float (&scores)[kKeysABlock / 2], const float* bias) {
#pragma unroll
  for (int i = 0; i < kKeysABlock / 2; ++i) scores[i] += __ldg(bias + key_of_score(i) - i / 2 % 2 * 8);
}

// `distance` is that of the block's first key from the first of kQueries, of which each warp has 16.
template <int kQueries>
__device__ __forceinline__ void apply_distances(float (&scores)[kKeysABlock / 2], const AttentionArgs& args,
                                                int head, int distance) {
  const int own =
      threadIdx.x % 4 * 2 - (threadIdx.x % (kQueries / 16 * kLanes) / kLanes * 16 + threadIdx.x % kLanes / 4);
  if (args.bias != nullptr) {
    const int centre = args.bias_reach + kBiasPadding;
    const int furthest = args.bias_reach + kKeysABlock;  // From here on, the whole block has the end's value.
    add_bias(scores,
             args.bias + head * (2 * centre + 1) + centre + max(-furthest, min(distance, furthest)) + own);
  }
  if (distance - (kQueries - 1) < -args.window.before || distance + (kKeysABlock - 1) > args.window.after)
    mask_scores(scores, distance + own, args.window);
}

template <typename T>
struct RunningSoftmax {
  // Scaled, as an exponent of 2. Near the highest score so far, and finite even if a mask has left none.
  float peak[2] = {-1e30F, -1e30F};
  float total[2] = {};  // This thread's share.

  // Turns a block of scores into weights, and rescales `out` to match them. `scale` includes log2(e). With
  // kPartial, only the first `keys` count.
  template <bool kPartial, int kPanels, int kOut>
  __device__ __forceinline__ void update(float (&scores)[kKeysABlock / 2], int keys, float scale,
                                         uint32_t (&weights)[kKeySteps][4], float (&out)[kPanels][kOut]) {
    const auto rescale = [&](const float (&shrink)[2]) {
#pragma unroll
      for (int i = 0; i < kPanels * kOut; ++i) out[i / kOut][i % kOut] *= shrink[i / 2 % 2];
    };
    weigh<kPartial>(scores, keys, scale, rescale,
                    [&](int i, float low, float high) { weights[i / 4][i % 4] = pack<T>(low, high); });
  }

  // The same through callbacks. The whole warp calls `rescale` with its rows' factors if a peak moves, and
  // then `emit` with each pair of weights.
  template <bool kPartial, int kScores, typename Rescale, typename Emit>
  __device__ __forceinline__ void weigh(float (&scores)[kScores], int keys, float scale, Rescale rescale,
                                        Emit emit) {
    if constexpr (kPartial) mask_end(scores, keys);
    float block_peak[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < kScores; ++i) block_peak[i / 2 % 2] = fmaxf(block_peak[i / 2 % 2], scores[i]);

    // Weights may reach 2^kSlack, so that after the first block a row's peak seldom has to move.
    constexpr float kSlack = 6;
    bool moves[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      block_peak[h] *= scale;
      moves[h] = block_peak[h] > peak[h] + kSlack;
    }
    if (__any_sync(0xffffffffU, moves[0] || moves[1])) {
      float shrink[2];
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        block_peak[h] = fmaxf(block_peak[h], exchange(block_peak[h], 1));
        block_peak[h] = fmaxf(block_peak[h], exchange(block_peak[h], 2));
        const float higher = block_peak[h] > peak[h] + kSlack ? block_peak[h] : peak[h];
        shrink[h] = fast_exp2(peak[h] - higher);
        peak[h] = higher;
        total[h] *= shrink[h];
      }
      rescale(shrink);
    }

#pragma unroll
    for (int step = 0; step < kScores / 8; ++step) {
      if (kPartial && step > 0 && step * kKeysAStep >= keys) {
#pragma unroll
        for (int i = 0; i < 4; ++i) emit(4 * step + i, 0, 0);
        continue;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float low = fast_exp2(fmaf(scores[8 * step + 2 * i], scale, -peak[i % 2]));
        const float high = fast_exp2(fmaf(scores[8 * step + 2 * i + 1], scale, -peak[i % 2]));
        total[i % 2] += low + high;
        emit(4 * step + i, low, high);
      }
    }
  }
};

}  // namespace fuseline::gpu
