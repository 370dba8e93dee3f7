// One product on the matrix cores, alike for MFMA (64 lanes) and WMMA (32):
//
//   Sums [kSpan, kLines] += Left [kSpan, kSpan] * Right [kSpan, kLines]
//
// Lanes stand in groups of 16. Of the sums, a lane has column `own_line()`, and the 8 rows from `own_run()`
// on. Neither instruction leaves them so: the rows of `Left` are loaded in the order that undoes the
// difference.
#pragma once

#include "kernels/gpu/shim.cuh"

namespace fuseline::gpu::amd {

constexpr int kLines = 16;
constexpr int kGroups = kLanes / kLines;
constexpr int kSpan = kGroups * kVector;

template <typename T, int kCount>
using Vector [[gnu::vector_size(sizeof(T) * kCount)]] = T;
using Sums = Vector<float, kVector>;
using Words = Vector<uint32_t, 4>;  // Eight narrow elements.

__device__ __forceinline__ int own_wave() { return __builtin_amdgcn_readfirstlane(threadIdx.x / kLanes); }
__device__ __forceinline__ int own_line() { return threadIdx.x % kLines; }
__device__ __forceinline__ int own_run() { return threadIdx.x % kLanes / kLines * kVector; }

// No instruction is moved across it. Left alone, the compiler starts so many loads at once that it spills.
__device__ __forceinline__ void keep_order() { __builtin_amdgcn_sched_barrier(0); }

// Pins a value to this point, in a vector register. Otherwise the compiler holds what it came from, or all
// that follows from it, through a whole loop, and runs out of registers.
template <typename V>
__device__ __forceinline__ V pinned(V value) {
#ifdef __AMDGCN__
  asm volatile("" : "+v"(value));
#endif
  return value;
}

// The run of `value(0)` to `value(7)`, worked out in that order.
template <typename Value>
__device__ __forceinline__ Sums each(Value value) {
  return Sums{value(0), value(1), value(2), value(3), value(4), value(5), value(6), value(7)};
}

// Combines the values of the lanes that share a line, in all of them.
template <typename Combine>
__device__ __forceinline__ float over_line(float value, Combine combine) {
#pragma unroll
  for (int mask = kLines; mask < kLanes; mask *= 2) value = combine(value, exchange(value, mask));
  return value;
}
__device__ __forceinline__ float line_sum(float value) {
  return over_line(value, [](float a, float b) { return a + b; });
}

template <typename T>
__device__ __forceinline__ Words narrow(const Sums& v) {
  return Words{pack<T>(v[0], v[1]), pack<T>(v[2], v[3]), pack<T>(v[4], v[5]), pack<T>(v[6], v[7])};
}

__device__ __forceinline__ Words load_words(const uint16_t* from) {
  return *reinterpret_cast<const Words*>(from);
}

// Both operands are loaded from rows, `stride` elements apart, that run along the axis of the sum. `Right`
// can also be made of each lane's own run of its line, so that one product's sums feed the next.
#ifdef __GFX11__

// A lane holds a whole line, and the second group repeats the first.
struct Right {
  Words low, high;

  __device__ static Right load(const uint16_t* rows, int stride) {
    const uint16_t* line = rows + own_line() * stride;
    return {load_words(line), load_words(line + kVector)};
  }
  __device__ static Right of_runs(const Words& own) {
    Words other;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      other[i] = __builtin_amdgcn_permlanex16(own[i], own[i], 0x76543210, 0xfedcba98, false, false);
    return own_run() == 0 ? Right{own, other} : Right{other, own};
  }
};

// The instruction gives even rows to the first group and odd ones to the second.
struct Left {
  Words low, high;

  __device__ static Left load(const uint16_t* rows, int stride) {
    const uint16_t* line = rows + (own_line() % 2 * kVector + own_line() / 2) * stride;
    return {load_words(line), load_words(line + kVector)};
  }
};

template <typename T>
__device__ __forceinline__ void multiply(Sums& sums, const Left& left, const Right& right) {
  if constexpr (std::is_same_v<T, Half>) {
    using Line = Vector<Half, kSpan>;
    sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(__builtin_bit_cast(Line, left),
                                                      __builtin_bit_cast(Line, right), sums);
  } else {
    using Line = Vector<short, kSpan>;
    sums = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(__builtin_bit_cast(Line, left),
                                                       __builtin_bit_cast(Line, right), sums);
  }
}

#else

// An instruction takes 4 terms of the sum from each group. Their order is free if both operands keep it, so a
// lane loads its run of 8 at once, for two instructions.
struct Right {
  Words run;

  __device__ static Right load(const uint16_t* rows, int stride) {
    return {load_words(rows + own_line() * stride + own_run())};
  }
  __device__ static Right of_runs(const Words& own) { return {own}; }
};

// An instruction gives each group 4 rows: the first half of its run, or the second.
struct Left {
  Words first, second;

  __device__ static Left load(const uint16_t* rows, int stride) {
    const uint16_t* run = rows + (own_line() / 4 * kVector + own_line() % 4) * stride + own_run();
    return {load_words(run), load_words(run + 4 * stride)};
  }
};

template <typename T>
__device__ __forceinline__ Vector<float, 4> mfma(Vector<float, 4> sums, const Words& left,
                                                 const Words& right) {
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    const Vector<uint32_t, 2> a = {left[i], left[i + 1]}, b = {right[i], right[i + 1]};
    if constexpr (std::is_same_v<T, Half>) {
      using Terms = Vector<Half, 4>;
      sums = __builtin_amdgcn_mfma_f32_16x16x16f16(__builtin_bit_cast(Terms, a), __builtin_bit_cast(Terms, b),
                                                   sums, 0, 0, 0);
    } else {
      using Terms = Vector<short, 4>;
      sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(__builtin_bit_cast(Terms, a),
                                                       __builtin_bit_cast(Terms, b), sums, 0, 0, 0);
    }
  }
  return sums;
}

template <typename T>
__device__ __forceinline__ void multiply(Sums& sums, const Left& left, const Right& right) {
  const auto first = mfma<T>(__builtin_shufflevector(sums, sums, 0, 1, 2, 3), left.first, right.run);
  const auto second = mfma<T>(__builtin_shufflevector(sums, sums, 4, 5, 6, 7), left.second, right.run);
  sums = __builtin_shufflevector(first, second, 0, 1, 2, 3, 4, 5, 6, 7);
}

#endif

}  // namespace fuseline::gpu::amd
