// All that the portable kernels use of the vendor's language: narrow types, lane exchange and launching.
// `kLanes` is the width of a warp in device code only. On the host it is `Launch::lanes`.
#pragma once

#ifdef FUSELINE_HIP
#include "kernels/hip/shim.cuh"
#else
#include "kernels/cuda/shim.cuh"
#endif

namespace fuseline::gpu {

template <typename T>
__device__ __forceinline__ uint4 pack(const float (&v)[kVector]) {
  return {pack<T>(v[0], v[1]), pack<T>(v[2], v[3]), pack<T>(v[4], v[5]), pack<T>(v[6], v[7])};
}

template <typename T>
__device__ __forceinline__ void unpack(const uint4& bits, float (&v)[kVector]) {
  const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<T, Half>) {
      const float2 pair = unpack_halves(words[i]);
      v[2 * i] = pair.x;
      v[2 * i + 1] = pair.y;
    } else {
      v[2 * i] = __uint_as_float(words[i] << 16);
      v[2 * i + 1] = __uint_as_float(words[i] & 0xffff0000U);
    }
  }
}

// The vector that starts at a row and column.
__device__ __forceinline__ uint4* vector_at(const Matrix& matrix, int row, int column) {
  return reinterpret_cast<uint4*>(static_cast<uint16_t*>(matrix.data) + int64_t{row} * matrix.stride +
                                  column);
}

__device__ __forceinline__ void load_constants(const float* from, float (&v)[kVector]) {
  const float4 low = load_constant(reinterpret_cast<const float4*>(from));
  const float4 high = load_constant(reinterpret_cast<const float4*>(from) + 1);
  v[0] = low.x, v[1] = low.y, v[2] = low.z, v[3] = low.w;
  v[4] = high.x, v[5] = high.y, v[6] = high.z, v[7] = high.w;
}

// The sum over each aligned group of kWidth lanes, in all of them.
template <int kWidth = kLanes>
__device__ __forceinline__ float lane_sum(float value) {
#pragma unroll
  for (int mask = 1; mask < kWidth; mask *= 2) value += exchange(value, mask);
  return value;
}

// Calls `body` with a value of the launch's element type.
template <typename Body>
void with_type(const Launch& launch, Body body) {
  launch.type == DType::kF16 ? body(Half{}) : body(BFloat{});
}

}  // namespace fuseline::gpu
