// CUDA's side of gpu/shim.cuh.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <numbers>
#include <type_traits>

#include "kernels/cuda/launch.h"
#include "kernels/include/quantization.h"

namespace fuseline::gpu {

using Half = __half;
using BFloat = __nv_bfloat16;

// What the code is being compiled for.
#ifdef __CUDA_ARCH__
constexpr int kCapability = __CUDA_ARCH__ / 10;
#else
constexpr int kCapability = 0;
#endif
constexpr bool kHasBytes = true;
constexpr bool kHasFp8 = kCapability >= kFirstWithFp8;
constexpr bool kHasChaining = kCapability >= kFirstWithChaining;

template <typename T>
__device__ __forceinline__ uint32_t pack(float low, float high) {
  if constexpr (std::is_same_v<T, Half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

__device__ __forceinline__ float2 unpack_halves(const uint32_t& pair) {
  return __half22float2(reinterpret_cast<const __half2&>(pair));
}

// Rounds to nearest even, and saturates.
template <ByteType kType>
__device__ __forceinline__ uint32_t pack_bytes(float a, float b, float c, float d) {
  uint32_t bytes = 0;  // Without FP8, the back end has refused it.
  if constexpr (kType == ByteType::kInt8) {
    asm("{ .reg .b32 high; cvt.pack.sat.s8.s32.b32 high, %4, %3, 0; cvt.pack.sat.s8.s32.b32 %0, %2, %1, "
        "high; }"
        : "=r"(bytes)
        : "r"(__float2int_rn(a)), "r"(__float2int_rn(b)), "r"(__float2int_rn(c)), "r"(__float2int_rn(d)));
  } else if constexpr (kHasFp8) {
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
        "  cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
        : "=r"(bytes)
        : "f"(a), "f"(b), "f"(c), "f"(d));
  }
  return bytes;
}

// The larger of `peak` and |value|, or NaN if either is.
__device__ __forceinline__ float peak_of(float peak, float value) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(peak) : "f"(fabsf(value)));
  return peak;
}

// Keeps an address in registers. The compiler would work it out again under each condition that uses it.
template <typename T>
__device__ __forceinline__ T* keep_address(T* global) {
  asm("" : "+l"(global));
  __builtin_assume(__isGlobal(global));
  return global;
}

// Reads what an earlier kernel wrote. It skips the L1 cache, which overlapping kernels share.
template <typename V>
__device__ __forceinline__ V load_fresh(const V* from) {
  return __ldcg(from);
}

template <typename V>
__device__ __forceinline__ V load_cached(const V* from) {
  return __ldca(from);
}

// For what no kernel writes.
template <typename V>
__device__ __forceinline__ V load_constant(const V* from) {
  return __ldg(from);
}

__device__ __forceinline__ float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Only within half a turn of 0.
__device__ __forceinline__ void fast_sincos(float turns, float& sine, float& cosine) {
  __sincosf(turns * (2 * std::numbers::pi_v<float>), &sine, &cosine);
}

__device__ __forceinline__ void sync_block() { __syncthreads(); }

template <typename V>
__device__ __forceinline__ V exchange(V value, int lane_mask) {
  return __shfl_xor_sync(0xffffffffU, value, lane_mask);
}

// A chained kernel may read only weights and the batch header before `wait_for_previous_kernel`, and write
// nothing. Every kernel must wait, even with no work: the next one's wait covers only its neighbour.
__device__ __forceinline__ void let_next_kernel_start() {
  if constexpr (kHasChaining) asm volatile("griddepcontrol.launch_dependents;");
}
__device__ __forceinline__ void wait_for_previous_kernel() {
  if constexpr (kHasChaining) asm volatile("griddepcontrol.wait;" ::: "memory");
}

template <typename... Args>
void enqueue(const Launch& launch, const Grid& grid, void (*kernel)(Args...), const Args&... args) {
  void* pointers[] = {const_cast<Args*>(&args)...};
  enqueue_kernel(launch, grid, reinterpret_cast<const void*>(kernel), pointers);
}

}  // namespace fuseline::gpu
