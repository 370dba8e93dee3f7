// A caller's weights, packed on the device as `DeviceWeights` packs a model's on the host.
#pragma once

#include "kernels/gpu/conv.h"
#include "kernels/include/fuseline_kernels.h"

namespace fuseline::gpu {

// The bias, ones for a residual's gain, and the scales of 8-bit weights; then the matrix.
struct PackedWeights {
  int outputs = 0, columns = 0;
  int element_bytes = 2;
  void* data = nullptr;

  constexpr float* constants(int which) const { return static_cast<float*>(data) + which * constants_each(); }
  constexpr Matrix matrix() const { return {constants(3), columns, stride(), element_bytes}; }
  constexpr size_t bytes() const {
    return 3 * constants_each() * sizeof(float) +
           size_t{1} * round_up(outputs, kOutputGroup) * stride() * element_bytes;
  }

 private:
  constexpr size_t constants_each() const { return round_up(outputs, kOutputGroup) + kConstantPadding; }
  constexpr int stride() const { return round_up(columns, kVectorBytes / element_bytes); }
};

// `weights` are valid, and have their defaults filled in.
void pack_weights(const Launch& launch, const FuselineWeights& weights, const PackedWeights& to);

}  // namespace fuseline::gpu
