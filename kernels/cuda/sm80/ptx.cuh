// Thin wrappers of Ampere's copies and products. Shared memory is named by its 32-bit address.
#pragma once

#include "kernels/cuda/common/ptx.cuh"

namespace fuseline::gpu::sm80 {

// If `wanted`, 16 bytes to shared memory. Unless `real` they are zeros, and `from` may point anywhere.
__device__ __forceinline__ void copy_vector(uint32_t to, const void* from, bool real, bool wanted) {
  asm volatile(
      "{ .reg .pred p, zeros; setp.eq.b32 zeros, %2, 0; setp.ne.b32 p, %3, 0;"
      "  @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, zeros; }" ::"r"(to),
      "l"(from), "r"(int{real}), "r"(int{wanted})
      : "memory");
}

// The same where only the first `bytes` are real.
__device__ __forceinline__ void copy_bytes(uint32_t to, const void* from, int bytes, bool wanted) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(int{wanted})
      : "memory");
}

__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until the thread's own copies have arrived, but for the last kPending groups that it committed.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// For warps that come to it from different places, which `__syncthreads` and `bar.sync` do not allow.
__device__ __forceinline__ void sync_warps() { asm volatile("barrier.sync 1;" ::: "memory"); }

__device__ __forceinline__ void clear_byte(uint32_t at) {
  asm volatile("st.shared.u8 [%0], 0;" ::"r"(at) : "memory");
}

__device__ __forceinline__ void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// Four matrices of 8 rows by 16 bytes. Lanes 8 i to 8 i + 7 give the addresses of the rows of matrix i.
using Fragment = uint32_t[4];

template <bool kTransposed = false>
__device__ __forceinline__ void load_fragment(Fragment& to, uint32_t row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
  }
}

// All that a block can have on the GPUs with the least: sm_86, sm_89 and sm_120.
constexpr int kMostSharedBytes = 99 * 1024;

#define FUSELINE_MMA(shape_and_types, c)                                                                     \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : c(d[0]), c(d[1]), c(d[2]), c(d[3])                                                                   \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * half]), "r"(b[2 * half + 1]))

// Adds 16 rows of `a` times 16 columns of `b` to a thread's 8 sums.
template <typename Element, typename Sum>
__device__ __forceinline__ void multiply(Sum* sums, const Fragment& a, const Fragment& b) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Sum* d = sums + 4 * half;
    if constexpr (std::is_same_v<Element, Half>) {
      FUSELINE_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    } else if constexpr (std::is_same_v<Element, BFloat>) {
      FUSELINE_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    } else if constexpr (std::is_same_v<Element, Int8>) {
      FUSELINE_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
    } else {
      FUSELINE_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
    }
  }
}

#undef FUSELINE_MMA

}  // namespace fuseline::gpu::sm80
