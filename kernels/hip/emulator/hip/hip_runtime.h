// The emulator's stand-in for HIP's header of this name: the kernels' language, and Clang's functions for
// AMD's instructions, as plain C++.
#pragma once

#include <hip/hip_runtime_api.h>
#include <hip/hip_vector_types.h>

#include <cmath>
#include <cstring>

#include "kernels/hip/emulator/instructions.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time, and finds this section full of NaN.
#define __shared__ __attribute__((section("emulated_lds"))) static

#define threadIdx (fuseline::emulator::current->index)
#define blockIdx (fuseline::emulator::place.block)
#define blockDim (fuseline::emulator::place.block_size)
#define gridDim (fuseline::emulator::place.grid_size)

template <typename... Args>
void hipLaunchKernelGGL(void (*kernel)(Args...), dim3 grid, dim3 block, size_t /*shared*/, hipStream_t stream,
                        Args... args) {
  fuseline::emulator::launch(grid, block, stream, [=] { kernel(args...); });
}

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

#define __builtin_amdgcn_exp2f exp2f
#define __builtin_amdgcn_rcpf __frcp_rn
#define __builtin_amdgcn_sinf(turns) sinf(6.28318531F * (turns))
#define __builtin_amdgcn_cosf(turns) cosf(6.28318531F * (turns))
#define __builtin_amdgcn_sched_barrier(kinds)
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_s_barrier() fuseline::emulator::meet(nullptr)

namespace fuseline::emulator {

// The result has the type of the last operand.
template <typename A, typename B, typename C>
C execute(Instruction instruction, const A& a, const B& b, C c) {
  Thread& thread = *current;
  std::memcpy(thread.a, &a, sizeof a);
  std::memcpy(thread.b, &b, sizeof b);
  std::memcpy(thread.c, &c, sizeof c);
  meet(instruction);
  std::memcpy(&c, thread.c, sizeof c);
  return c;
}

inline unsigned lane() { return current->number % kWaveSize; }

template <typename V>
V read_lane(V value, unsigned from) {
  static_assert(sizeof(V) == 4);
  return execute(permute, value, from, value);
}

// Four bits a lane name one in the other row of 16.
inline unsigned other_row_lane(uint32_t low, uint32_t high) {
  return (~lane() & 16) + ((uint64_t{high} << 32 | low) >> lane() % 16 * 4 & 15);
}

}  // namespace fuseline::emulator

#define __shfl_xor(value, mask, width) \
  fuseline::emulator::read_lane(value, fuseline::emulator::lane() ^ (mask))
#define __builtin_amdgcn_permlanex16(old, value, low, high, ...) \
  fuseline::emulator::read_lane(value, fuseline::emulator::other_row_lane(low, high))
#define __builtin_amdgcn_readfirstlane(value) (value)  // Kernels give it only what all lanes agree on.

#define EMULATED(instruction, a, b, c) fuseline::emulator::execute(fuseline::emulator::instruction, a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) EMULATED(mfma_f16, a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) EMULATED(mfma_bf16, a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) EMULATED(wmma_f16, a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, c) EMULATED(wmma_bf16, a, b, c)
