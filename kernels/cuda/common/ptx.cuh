// Thin wrappers of instructions that every GPU since Ampere has.
#pragma once

#include "kernels/gpu/shim.cuh"

namespace fuseline::gpu {

constexpr int kWarpgroup = 4 * kLanes;

// A product on the tensor cores takes this much of each row, whatever the type.
constexpr int kProductBytes = 32;

struct Int8 {};  // Its sums are ints.
struct Fp8 {};

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Tells the compiler that all lanes agree, so that what follows from the value stays in uniform registers.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(0xffffffffU, value, 0); }

// Predicated, where an `if` would become a branch around the arithmetic and keep stores from overlapping it.
__device__ __forceinline__ void store_if(bool wanted, uint4* to, uint4 v) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(
                   int{wanted}),
               "l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}

__device__ __forceinline__ void store_if(bool wanted, uint2* to, uint2 v) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"(int{wanted}),
      "l"(to), "r"(v.x), "r"(v.y));
}

// Keeps the compiler from moving uses of `d` across this point: it cannot see that Hopper's products are
// asynchronous.
template <int kCount>
__device__ __forceinline__ void pin(float (&d)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(d[i])::"memory");
}
template <int kCount>
__device__ __forceinline__ void pin(int (&d)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(d[i])::"memory");
}
template <typename Sum, int kBlocks, int kCount>
__device__ __forceinline__ void pin(Sum (&d)[kBlocks][kCount]) {
#pragma unroll
  for (auto& block : d) pin(block);
}

template <typename Sum, int kBlocks, int kCount>
__device__ __forceinline__ void clear(Sum (&d)[kBlocks][kCount]) {
#pragma unroll
  for (int i = 0; i < kBlocks * kCount; ++i) d[i / kCount][i % kCount] = 0;
  pin(d);
}

}  // namespace fuseline::gpu
