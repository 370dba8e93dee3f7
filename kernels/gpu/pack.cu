#include "kernels/gpu/bytes.cuh"
#include "kernels/gpu/pack.h"

namespace fuseline::gpu {
namespace {

// A warp takes an output. All that it leaves is zeros already.
template <typename T>
__global__ void pack_kernel(const FuselineWeights from, const PackedWeights to) {
  const int output = blockIdx.x, pitch = round_up(from.inputs, kVector);
  const auto for_vectors = [&](auto body) {
    for (int column = threadIdx.x * kVector; column < to.columns; column += kLanes * kVector) {
      const int tap = column / pitch, input = column % pitch;
      const T* first = static_cast<const T*>(from.weight) + output * from.output_stride +
                       input * from.input_stride + tap / from.width * from.y_stride +
                       tap % from.width * from.x_stride;
      float values[kVector];
#pragma unroll
      for (int i = 0; i < kVector; ++i)
        values[i] = input + i < from.inputs ? static_cast<float>(first[i * from.input_stride]) : 0;
      body(column, values);
    }
  };
  float scale = 1;
  if (from.byte_type == 0) {
    for_vectors([&](int column, const auto& values) {
      *vector_at(to.matrix(), packed_row(output), column) = pack<T>(values);
    });
  } else if constexpr (kHasBytes) {
    float peak = kLeastPeak;
    for_vectors([&](int /*column*/, const auto& values) { peak = peak_of(peak, values); });
    peak = lane_peak(peak);
    with_byte_type(from.byte_type == FUSELINE_INT8 ? ByteType::kInt8 : ByteType::kFp8, [&](auto type) {
      scale = peak / top_of(type.value);
      for_vectors([&](int column, const auto& values) {
        *reinterpret_cast<uint2*>(bytes_at(to.matrix(), packed_row(output), column)) =
            pack_bytes<decltype(type)::value>(values, top_of(decltype(type)::value) / peak);
      });
    });
  }
  if (threadIdx.x != 0) return;
  if (from.bias != nullptr)
    to.constants(0)[output] = static_cast<float>(static_cast<const T*>(from.bias)[output]);
  to.constants(1)[output] = 1;
  to.constants(2)[output] = scale;
}

}  // namespace

void pack_weights(const Launch& launch, const FuselineWeights& weights, const PackedWeights& to) {
  check(GPU_API(MemsetAsync)(to.data, 0, to.bytes(), launch.stream), "clear packed weights");
  with_type(launch, [&]<typename T>(T) {
    enqueue(launch, {weights.outputs, launch.lanes}, pack_kernel<T>, weights, to);
  });
}

}  // namespace fuseline::gpu
