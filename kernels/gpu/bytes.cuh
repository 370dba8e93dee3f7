// Turns values in registers into bytes.
#pragma once

#include "kernels/gpu/bytes.h"
#include "kernels/gpu/shim.cuh"

namespace fuseline::gpu {

// The peak of each aligned group of kWidth lanes, in all of them.
template <int kWidth = kLanes>
__device__ __forceinline__ float lane_peak(float peak) {
#pragma unroll
  for (int mask = 1; mask < kWidth; mask *= 2) peak = peak_of(peak, exchange(peak, mask));
  return peak;
}

__device__ __forceinline__ float peak_of(float peak, const float (&v)[kVector]) {
#pragma unroll
  for (const float value : v) peak = peak_of(peak, value);
  return peak;
}

__device__ __forceinline__ void smooth(float (&v)[kVector], const float (&factors)[kVector],
                                       const float (&offsets)[kVector]) {
#pragma unroll
  for (int i = 0; i < kVector; ++i) v[i] = fmaf(v[i], factors[i], offsets[i]);
}

template <ByteType kType>
__device__ __forceinline__ uint2 pack_bytes(const float (&v)[kVector], float times) {
  return {pack_bytes<kType>(v[0] * times, v[1] * times, v[2] * times, v[3] * times),
          pack_bytes<kType>(v[4] * times, v[5] * times, v[6] * times, v[7] * times)};
}

// Calls `body` with the type as a constant, so that the choice is made once for many values.
template <typename Body>
__device__ __forceinline__ void with_byte_type(ByteType type, Body body) {
  if (type == ByteType::kInt8) return body(std::integral_constant<ByteType, ByteType::kInt8>{});
  body(std::integral_constant<ByteType, ByteType::kFp8>{});
}

__device__ __forceinline__ uint8_t* bytes_at(const Matrix& matrix, int row, int column) {
  return static_cast<uint8_t*>(matrix.data) + int64_t{row} * matrix.stride + column;
}

}  // namespace fuseline::gpu
