// A row spread over a warp's registers: slot s of lane l holds the vector at column (s * kLanes + l) *
// kVector.
#pragma once

#include "kernels/gpu/row_ops.h"
#include "kernels/gpu/shim.cuh"

namespace fuseline::gpu {

constexpr int kSlotColumns = kLanes * kVector;

__device__ __forceinline__ int slot_column(int slot) {
  return slot * kSlotColumns + threadIdx.x % kLanes * kVector;
}

// As stored. Loading is apart from use, so that several rows can be on their way at once.
template <int kSlots>
struct PackedRow {
  uint4 slots[kSlots] = {};

  __device__ void load(const Matrix& matrix, int row) {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      if (slot_column(s) < matrix.columns) slots[s] = load_fresh(vector_at(matrix, row, slot_column(s)));
    }
  }
};

// In fp32. Elements past `columns` stay 0.
template <typename T, int kSlots>
struct Row {
  int columns;
  float v[kSlots][kVector] = {};

  __device__ void add(const PackedRow<kSlots>& packed) {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      float values[kVector];
      unpack<T>(packed.slots[s], values);
#pragma unroll
      for (int i = 0; i < kVector; ++i) v[s][i] += slot_column(s) + i < columns ? values[i] : 0.0F;
    }
  }

  __device__ void normalize(const NormConstants& norm) {
    float sum = 0;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) sum += v[s][i];
    }
    const float mean = lane_sum(sum) / columns;
    float squares = 0;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        v[s][i] = slot_column(s) + i < columns ? v[s][i] - mean : 0.0F;
        squares = fmaf(v[s][i], v[s][i], squares);
      }
    }
    const float scale = rsqrtf(lane_sum(squares) / columns + norm.epsilon);
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      if (slot_column(s) >= columns) continue;
      float gain[kVector], bias[kVector];
      load_constants(norm.gain + slot_column(s), gain);
      load_constants(norm.bias + slot_column(s), bias);
#pragma unroll
      for (int i = 0; i < kVector; ++i) v[s][i] = fmaf(v[s][i] * scale, gain[i], bias[i]);
    }
  }

  __device__ void store(const Matrix& matrix, int row) const {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      if (slot_column(s) < columns) *vector_at(matrix, row, slot_column(s)) = pack<T>(v[s]);
    }
  }
};

// Calls `body` with a value of the element type, and the slots that `columns` need as an integral constant.
template <typename Body>
void with_row_type(const Launch& launch, int columns, Body body) {
  with_type(launch, [&](auto type) {
    if (columns <= 2 * kSlotColumns) return body(type, std::integral_constant<int, 2>{});
    if (columns <= 4 * kSlotColumns) return body(type, std::integral_constant<int, 4>{});
    body(type, std::integral_constant<int, kWidestRow / kSlotColumns>{});
  });
}

}  // namespace fuseline::gpu
