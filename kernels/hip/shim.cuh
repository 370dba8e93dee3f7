// HIP's side of gpu/shim.cuh, which cuda/shim.cuh explains. It leans on Clang more than on ROCm's headers,
// whose narrow types change from version to version.
#pragma once

#include <hip/hip_runtime.h>

#include <type_traits>

#include "kernels/gpu/launch.h"
#include "kernels/include/quantization.h"

#ifndef __grid_constant__
#define __grid_constant__
#endif

namespace fuseline::gpu {

#ifdef __GFX11__
constexpr int kLanes = 32;
#else
constexpr int kLanes = 64;
#endif

constexpr bool kHasBytes = false;

using Half = _Float16;

struct BFloat {
  BFloat() = default;
  // Rounds to nearest even. The carry could turn a NaN into a number.
  __device__ explicit BFloat(float value) {
    const auto wide = __builtin_bit_cast(uint32_t, value);
    bits = value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  __device__ explicit operator float() const { return __builtin_bit_cast(float, uint32_t{bits} << 16); }

  uint16_t bits;
};

template <typename T>
__device__ __forceinline__ uint32_t pack(float low, float high) {
  return __builtin_bit_cast(uint16_t, T(low)) | uint32_t{__builtin_bit_cast(uint16_t, T(high))} << 16;
}

__device__ __forceinline__ float2 unpack_halves(uint32_t pair) {
  const auto widen = [](uint16_t bits) { return static_cast<float>(__builtin_bit_cast(Half, bits)); };
  return {widen(pair), widen(pair >> 16)};
}

// Only named, by kernels for 8 bits that are not compiled here.
template <ByteType kType>
__device__ uint32_t pack_bytes(float a, float b, float c, float d);
__device__ float peak_of(float peak, float value);

template <typename T>
__device__ __forceinline__ T* keep_address(T* global) {
  return global;
}

// Kernels never overlap here, so every load may use the caches.
template <typename V>
__device__ __forceinline__ V load_cached(const V* from) {
  return *from;
}
template <typename V>
__device__ __forceinline__ V load_fresh(const V* from) {
  return *from;
}
template <typename V>
__device__ __forceinline__ V load_constant(const V* from) {
  return *from;
}
__device__ __forceinline__ void let_next_kernel_start() {}
__device__ __forceinline__ void wait_for_previous_kernel() {}

__device__ __forceinline__ float fast_exp(float x, float doublings = 0) {
  return __builtin_amdgcn_exp2f(fmaf(x, kLog2E, doublings));
}

__device__ __forceinline__ float fast_tanh(float x) {
  return fmaf(-2.0F, __builtin_amdgcn_rcpf(fast_exp(2 * x) + 1), 1.0F);
}

__device__ __forceinline__ void fast_sincos(float turns, float& sine, float& cosine) {
  sine = __builtin_amdgcn_sinf(turns);
  cosine = __builtin_amdgcn_cosf(turns);
}

// __syncthreads, which in ROCm 5 calls a function that later device libraries lack.
__device__ __forceinline__ void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

template <typename V>
__device__ __forceinline__ V exchange(V value, int lane_mask) {
  return __shfl_xor(value, lane_mask, kLanes);
}

template <typename... Args>
void enqueue(const Launch& launch, const Grid& grid, void (*kernel)(Args...), const Args&... args) {
  static_cast<void>(hipGetLastError());  // That of an earlier call, such as a query that was not ready.
  hipLaunchKernelGGL(kernel, dim3(grid.blocks, grid.rows_of_blocks), dim3(grid.threads, grid.rows_of_threads),
                     0, launch.stream, args...);
  check(hipGetLastError(), "launch a kernel");
}

}  // namespace fuseline::gpu
