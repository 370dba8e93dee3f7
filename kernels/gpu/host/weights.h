// A program's weights on the device, in the layouts that its kernels read.
#pragma once

#include <vector>

#include "kernels/gpu/host/runtime.h"
#include "kernels/gpu/row_ops.h"
#include "kernels/include/attention.h"
#include "kernels/include/linear.h"

namespace fuseline::gpu {

struct PackedLinear {
  Matrix weights;
  int products = 0;
  const float* bias = nullptr;
  const float* gain = nullptr;
  const float* turns = nullptr;
  const float* scales = nullptr;  // Of 8-bit weights.
  Matrix positions;
};

// Owns all that it returns. Throws kUnsupported for a weight that the type cannot hold.
class DeviceWeights {
 public:
  // With `counts_on`, running out of memory is no error: from then on it only counts, and returns null.
  DeviceWeights(DType type, StreamHandle stream, bool counts_on = false)
      : type_(type), stream_(stream), counts_on_(counts_on) {}

  // Empty for an absent tensor. After its last row it starts over, for `extra_rows`.
  Matrix table(const Tensor& tensor, int extra_rows = 0);
  NormConstants norm(const NormWeights& weights);    // Absent for absent weights.
  const float* attention_bias(const Attention& op);  // Null if it has none.
  // Folds in the norms, if any, that are pending on the op's input and on its residual.
  PackedLinear linear(const Linear& op, const NormWeights* in_norm, const NormWeights* residual_norm);

  // A norm whose results are smoothed already.
  NormConstants norm(const NormWeights& weights, const Quantization& then);
  const float* constants(std::vector<float> values);
  void* upload(const void* data, size_t bytes);
  void* allocate(size_t bytes);

  size_t bytes() const { return bytes_; }
  bool fitted() const { return fitted_; }

 private:
  void pack_rotary(const Linear& op, const std::vector<int>& order, PackedLinear& packed);
  void narrow(const std::vector<float>& row, void* to) const;

  DType type_;
  StreamHandle stream_;
  bool counts_on_;
  bool fitted_ = true;
  std::vector<DeviceMemory> memory_;
  size_t bytes_ = 0;
};

}  // namespace fuseline::gpu
