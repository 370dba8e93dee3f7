// Divides a warp's weighted values by their rows' totals, and stores them.
#pragma once

#include "kernels/cuda/common/ptx.cuh"
#include "kernels/gpu/attention.h"
#include "kernels/gpu/bytes.cuh"

namespace fuseline::gpu {

// Thread q of four gives word j to thread j, and so gets 8 neighbouring columns.
__device__ __forceinline__ uint4 transpose_in_quad(uint32_t (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (threadIdx.x & bit) != 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if ((j & bit) != 0) continue;
      const uint32_t received = exchange(upper ? words[j] : words[j + bit], bit);
      words[j] = upper ? received : words[j];
      words[j + bit] = upper ? words[j + bit] : received;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

// A warp's 16 rows of one head from `first_row`, of which `count` are live.
template <typename T, int kPanels, int kOut, typename Store>
__device__ __forceinline__ void store_rows(const float (&out)[kPanels][kOut], const float (&totals)[2],
                                           int first_row, int count, int head, int head_size, Store store) {
  const float scales[] = {__fdividef(1, lane_sum<4>(totals[0])), __fdividef(1, lane_sum<4>(totals[1]))};
#pragma unroll
  for (int group = 0; group < kPanels * kOut / 16; ++group) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int row = threadIdx.x % kLanes / 4 + 8 * h;
      const float* from = out[16 * group / kOut] + 16 * group % kOut + 2 * h;
      uint32_t words[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) words[j] = pack<T>(from[4 * j] * scales[h], from[4 * j + 1] * scales[h]);
      const int column = 32 * group + threadIdx.x % 4 * kVector;
      store(row < count && column < head_size, first_row + row, head * head_size + column,
            transpose_in_quad(words));
    }
  }
}

// The same for a head's columns from `first_column` on.
template <typename T, int kPanels, int kOut>
__device__ __forceinline__ void store_part_of_head(const Matrix& to, const float (&out)[kPanels][kOut],
                                                   const float (&totals)[2], int first_row, int count,
                                                   int head, int head_size, int first_column) {
  store_rows<T>(out, totals, first_row, count, 0, head_size - first_column,
                [&](bool wanted, int row, int column, uint4 halves) {
                  store_if(wanted, vector_at(to, row, head * head_size + first_column + column), halves);
                });
}

template <typename T>
__device__ __forceinline__ void store_bytes(const Quantizer& to, bool wanted, int row, int column,
                                            uint4 halves) {
  float values[kVector], factors[kVector], offsets[kVector];
  unpack<T>(halves, values);
  load_constants(to.factors + column, factors);
  load_constants(to.offsets + column, offsets);
  smooth(values, factors, offsets);
  store_if(wanted, reinterpret_cast<uint2*>(bytes_at(to.bytes, row, column)),
           to.type == ByteType::kInt8 ? pack_bytes<ByteType::kInt8>(values, 1)
                                      : pack_bytes<ByteType::kFp8>(values, 1));
}

// To `out` or `out_bytes`, whichever the op has.
template <typename T, int kPanels, int kOut>
__device__ __forceinline__ void store_head(const AttentionArgs& args, const float (&out)[kPanels][kOut],
                                           const float (&totals)[2], int first_row, int count, int head,
                                           int head_size) {
  const auto finish = [&](auto store) {
    store_rows<T>(out, totals, first_row, count, head, head_size, store);
  };
  if (args.out_bytes) {
    finish([&](auto... vector) { store_bytes<T>(args.out_bytes, vector...); });
  } else {
    finish([&](bool wanted, int row, int column, uint4 halves) {
      store_if(wanted, vector_at(args.out, row, column), halves);
    });
  }
}

}  // namespace fuseline::gpu
