// A row spread over the registers of a team: the whole warps along a block's x axis. Its y axis holds more
// rows.
#pragma once

#include "kernels/gpu/bytes.cuh"
#include "kernels/gpu/row_ops.h"

namespace fuseline::gpu {

constexpr int kMostSlots = 4;  // A thread holds a vector's worth of elements in each.
constexpr int kLargestTeam = kWidestRow / (kMostSlots * kVector);

// All threads of the block call it. A team of several warps is alone in its block.
template <typename OverLanes>
__device__ __forceinline__ float over_team(float value, OverLanes over_lanes) {
  __shared__ float sums[kLargestTeam / kLanes];
  value = over_lanes(value);
  if (blockDim.x == kLanes) return value;
  sync_block();
  if (threadIdx.x % kLanes == 0) sums[threadIdx.x / kLanes] = value;
  sync_block();
  return over_lanes(threadIdx.x % kLanes < blockDim.x / kLanes ? sums[threadIdx.x % kLanes] : 0.0F);
}

__device__ __forceinline__ float team_sum(float value) {
  return over_team(value, [](float own) { return lane_sum(own); });
}
__device__ __forceinline__ float team_peak(float value) {
  return over_team(value, [](float own) { return lane_peak(own); });
}

// In fp32; elements past `columns` are 0. With `kWhole` every row is whole, aligned vectors, and a slot is
// one of them. Otherwise neighbouring threads take neighbouring elements, one at a time.
template <typename T, int kSlots, bool kWhole>
class Row {
 public:
  static constexpr bool kVectorised = kWhole;

  // As stored. Loading is apart from use, so that several rows can be on their way at once.
  struct Packed {
    uint4 slots[kSlots] = {};
  };

  __device__ explicit Row(int columns) : columns_(columns) {}

  // Zeros for an absent matrix. A row that many teams read should be kCached, or they queue at one line of
  // the L2 cache.
  template <bool kCached = false>
  __device__ static Packed load(const Matrix& matrix, int row) {
    Packed packed;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) packed.slots[s] = load_slot<kCached>(matrix, row, s);
    return packed;
  }

  __device__ void set(const Packed& packed) {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) unpack<T>(packed.slots[s], v_[s]);
  }

  __device__ void add(const Packed& packed, float scale = 1) {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      float values[kVector];
      unpack<T>(packed.slots[s], values);
#pragma unroll
      for (int i = 0; i < kVector; ++i) v_[s][i] = fmaf(values[i], scale, v_[s][i]);
    }
  }

  // Centres the row if the norm does. Returns what then standardises it, and the mean that it took away.
  __device__ float2 centre(const NormConstants& norm) {
    float mean = 0;
    if (norm.subtracts_mean) {
      float sum = 0;
      for_each([&](float& value, bool) { sum += value; });
      mean = __fdividef(team_sum(sum), columns_);
      for_each([&](float& value, bool live) { value -= live ? mean : 0.0F; });
    }
    return {inverse_rms(norm.epsilon), mean};
  }

  // A gain and a bias for each column.
  struct Affine {
    float gain[kSlots][kVector], bias[kSlots][kVector];
  };

  __device__ Affine load_affine(const float* gain, const float* bias) const {
    Affine affine;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      load_floats(gain, s, affine.gain[s]);
      load_floats(bias, s, affine.bias[s]);
    }
    return affine;
  }

  __device__ void apply(const Affine& affine, float scale = 1) {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
#pragma unroll
      for (int i = 0; i < kVector; ++i)
        v_[s][i] = fmaf(v_[s][i] * scale, affine.gain[s][i], affine.bias[s][i]);
    }
  }

  // Does nothing for an absent norm.
  __device__ void normalize(const NormConstants& norm) {
    if (norm.gain == nullptr) return;
    const float scale = centre(norm).x;
    apply(load_affine(norm.gain, norm.bias), scale);
  }

  // An RMS norm whose gain is `offset` more than a stored row.
  __device__ void normalize(const Packed& gain, float offset, float epsilon) {
    const float scale = inverse_rms(epsilon);
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      float values[kVector];
      unpack<T>(gain.slots[s], values);
#pragma unroll
      for (int i = 0; i < kVector; ++i) v_[s][i] *= scale * (values[i] + offset);
    }
  }

  // Does nothing for an absent matrix.
  __device__ void store(const Matrix& matrix, int row) const {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      T* to = slot_at(matrix, row, s);
      if (kWhole && holds(matrix.columns, s)) *reinterpret_cast<uint4*>(to) = pack<T>(v_[s]);
#pragma unroll
      for (int i = 0; i < kVector && !kWhole; ++i) {
        if (holds(matrix.columns, s, i)) to[i * kLanes] = T(v_[s][i]);
      }
    }
  }

  // Of a row that is smoothed already, and of no use afterwards.
  __device__ void store_bytes(const ByteRows& to, int row) {
    float inverse = 1;
    if (to.kind == Scales::kToken) {
      float peak = kLeastPeak;
      for_each([&](float& value, bool) { peak = peak_of(peak, value); });
      inverse = set_scale(to, team_peak(peak), threadIdx.x == 0, row);
    } else if (to.kind == Scales::kBlock) {
      scale_blocks(to, row);
    }
    with_byte_type(to.type, [&](auto type) {
#pragma unroll
      for (int s = 0; s < kSlots; ++s) {
        const uint2 bytes = pack_bytes<type.value>(v_[s], inverse);
        uint8_t* at = bytes_at(to.bytes, row, first_column(s));
        if (kWhole && holds(columns_, s)) *reinterpret_cast<uint2*>(at) = bytes;
#pragma unroll
        for (int i = 0; i < kVector && !kWhole; ++i) {
          if (holds(columns_, s, i)) at[i * kLanes] = (i < 4 ? bytes.x : bytes.y) >> i % 4 * 8;
        }
      }
    });
  }

 private:
  // Returns its inverse.
  __device__ static float set_scale(const ByteRows& to, float peak, bool writes, unsigned index) {
    if (writes) to.scales[index] = peak * __frcp_rn(top_of(to.type));
    return top_of(to.type) / peak;
  }

  // A warp's slot is two blocks: half of its lanes each, or else half of each lane's elements.
  __device__ void scale_blocks(const ByteRows& to, int row) {
    static_assert(kWhole || kLanes * kVector == 2 * kScaleBlock);
    constexpr int kRun = kWhole ? kVector : kVector / 2;
#pragma unroll
    for (int run = 0; run < kSlots * kVector; run += kRun) {
      float* values = v_[run / kVector] + run % kVector;
      float peak = kLeastPeak;
#pragma unroll
      for (int i = 0; i < kRun; ++i) peak = peak_of(peak, values[i]);
      const int column = first_column(run / kVector) + run % kVector * kLanes;
      const float inverse =
          set_scale(to, lane_peak<kScaleBlock / kRun>(peak), column % kScaleBlock == 0 && column < columns_,
                    scale_index(row, column / kScaleBlock, ceil_div(columns_, kScaleBlock)));
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] *= inverse;
    }
  }

  __device__ static int first_column(int slot) {
    const int lane = kWhole ? 0 : threadIdx.x % kLanes;
    return (slot * blockDim.x + threadIdx.x - lane) * kVector + lane;
  }
  __device__ static bool holds(int columns, int slot, int i = 0) {
    return (kWhole ? 0 : i * kLanes) < columns - first_column(slot);
  }
  __device__ static T* slot_at(const Matrix& matrix, int row, int slot) {
    return keep_address(static_cast<T*>(matrix.data) + int64_t{row} * matrix.stride + first_column(slot));
  }

  template <typename Body>
  __device__ void for_each(Body body) {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) body(v_[s][i], holds(columns_, s, i));
    }
  }

  template <bool kCached>
  __device__ static uint4 load_slot(const Matrix& matrix, int row, int slot) {
    const auto read = [](const auto* at) { return kCached ? load_cached(at) : load_fresh(at); };
    const T* from = slot_at(matrix, row, slot);
    if (kWhole) return holds(matrix.columns, slot) ? read(reinterpret_cast<const uint4*>(from)) : uint4{};
    const auto bits = [&](int i) -> uint32_t {
      return holds(matrix.columns, slot, i) ? read(reinterpret_cast<const uint16_t*>(from + i * kLanes)) : 0;
    };
    return {bits(0) | bits(1) << 16, bits(2) | bits(3) << 16, bits(4) | bits(5) << 16,
            bits(6) | bits(7) << 16};
  }

  // Zeros for null.
  __device__ void load_floats(const float* row, int slot, float (&values)[kVector]) const {
    const int columns = row != nullptr ? columns_ : 0;
    const float* from = row + first_column(slot);
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      values[i] = !kWhole && holds(columns, slot, i) ? load_constant(from + i * kLanes) : 0.0F;
    if (kWhole && holds(columns, slot)) load_constants(from, values);
  }

  __device__ float inverse_rms(float epsilon) {
    float squares = 0;
    for_each([&](float& value, bool) { squares = fmaf(value, value, squares); });
    return rsqrtf(__fdividef(team_sum(squares), columns_) + epsilon);
  }

  int columns_;
  float v_[kSlots][kVector] = {};
};

__device__ __forceinline__ int team_row() { return blockIdx.x * blockDim.y + threadIdx.y; }

// Calls `body` with the grid for these rows, and a type_identity of the `Row` that suits the matrices. The
// first is not absent.
template <typename Body>
void with_row_type(const Launch& launch, int rows, std::initializer_list<Matrix> matrices, Body body) {
  bool whole = true;
  for (const Matrix& matrix : matrices) {
    whole &= (reinterpret_cast<uintptr_t>(matrix.data) / sizeof(uint16_t) | matrix.columns | matrix.stride) %
                 kVector ==
             0;
  }
  const int vectors = ceil_div(matrices.begin()->columns, kVector);
  const int team = launch.lanes * ceil_div(vectors, launch.lanes * kMostSlots);
  const int slots = ceil_div(vectors, team);
  const int teams = team == launch.lanes ? 4 : 1;
  const Grid grid = {.blocks = ceil_div(rows, teams), .threads = team, .rows_of_threads = teams};
  with_type(launch, [&]<typename T>(T) {
    if (!whole && slots == 1) return body(grid, std::type_identity<Row<T, 1, false>>{});
    if (!whole) return body(grid, std::type_identity<Row<T, kMostSlots, false>>{});
    if (slots <= 2) return body(grid, std::type_identity<Row<T, 2, true>>{});
    if (slots == 3) return body(grid, std::type_identity<Row<T, 3, true>>{});
    body(grid, std::type_identity<Row<T, kMostSlots, true>>{});
  });
}

}  // namespace fuseline::gpu
