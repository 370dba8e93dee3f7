#include "kernels/cuda/weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/status.h"
#include "kernels/cuda/sm90/gemm.h"

namespace fuseline::gpu {
namespace {

// Turns one output's weights for norm(x) into weights for x / deviation, and returns what the bias gains.
double fold_norm(const std::vector<float>& gain, const std::vector<float>& shift, std::vector<float>& row) {
  const double bias = std::transform_reduce(row.begin(), row.end(), shift.begin(), 0.0);
  std::ranges::transform(row, gain, row.begin(), std::multiplies{});
  const auto mean =
      static_cast<float>(std::reduce(row.begin(), row.end(), 0.0) / static_cast<double>(row.size()));
  for (float& weight : row) weight -= mean;
  return bias;
}

}  // namespace

void* DeviceWeights::upload(const void* data, size_t bytes) {
  void* to = memory_.emplace_back(allocate_on_device(bytes)).get();
  bytes_ += bytes;
  check(cudaMemcpyAsync(to, data, bytes, cudaMemcpyHostToDevice, stream_), "upload weights");
  check(cudaStreamSynchronize(stream_), "upload weights");
  return to;
}

void DeviceWeights::narrow(const std::vector<float>& row, uint16_t* to) const {
  constexpr float kLargestHalf = 65504;
  const auto large = std::ranges::find_if(row, [](float weight) { return std::abs(weight) > kLargestHalf; });
  if (type_ == DType::kF16 && large != row.end()) {
    fail(Code::kUnsupported, "a weight of {} does not fit in fp16; use --precision bf16", *large);
  }
  from_floats(type_, row.data(), to, row.size());
}

const float* DeviceWeights::constants(std::vector<float> values) {
  values.resize(values.size() + sm90::kConstantPadding);
  return static_cast<const float*>(upload(values.data(), values.size() * sizeof(float)));
}

Matrix DeviceWeights::table(const Tensor& tensor, int extra_rows) {
  if (!tensor) return {};
  const auto columns = static_cast<int>(tensor.columns);
  const int stride = round_up(columns, kVector);
  std::vector<uint16_t> packed((tensor.rows + extra_rows) * stride);
  std::vector<float> row(columns);
  for (int64_t r = 0; r < tensor.rows + extra_rows; ++r) {
    tensor.read_row(r % tensor.rows, row.data());
    narrow(row, &packed[r * stride]);
  }
  tensor.release_pages();
  return {upload(packed.data(), packed.size() * sizeof(uint16_t)), columns, stride};
}

NormConstants DeviceWeights::norm(const NormWeights& weights) {
  return {constants(weights.gain.floats()), constants(weights.bias.floats()), weights.epsilon};
}

PackedLinear DeviceWeights::linear(const Linear& op, const NormWeights* in_norm,
                                   const NormWeights* residual_norm) {
  const int inputs = op.in.columns;
  const int stride = round_up(inputs, kVector);
  const std::vector<float> gain = in_norm != nullptr ? in_norm->gain.floats() : std::vector<float>();
  const std::vector<float> shift = in_norm != nullptr ? in_norm->bias.floats() : std::vector<float>();

  std::vector<uint16_t> packed;
  std::vector<float> bias;
  std::vector<float> row(inputs);
  for (const LinearWeights& part : op.weights) {
    const std::vector<float> own_bias = part.bias ? part.bias.floats() : std::vector<float>(part.matrix.rows);
    packed.resize(round_up<size_t>(bias.size() + own_bias.size(), sm90::kOutputGroup) * stride);
    for (int64_t r = 0; r < part.matrix.rows; ++r) {
      part.matrix.read_row(r, row.data());
      const double gained = in_norm != nullptr ? fold_norm(gain, shift, row) : 0;
      narrow(row, &packed[int64_t{sm90::packed_row(static_cast<int>(bias.size()))} * stride]);
      bias.push_back(static_cast<float>(own_bias[r] + gained));
    }
    part.matrix.release_pages();
  }

  PackedLinear result = {.weights = {upload(packed.data(), packed.size() * sizeof(uint16_t)), inputs, stride},
                         .positions = table(op.positions, sm90::kPeriodPadding)};
  if (residual_norm != nullptr) {
    std::ranges::transform(bias, residual_norm->bias.floats(), bias.begin(), std::plus{});
    result.residual_gain = constants(residual_norm->gain.floats());
  } else if (op.residual || op.positions) {
    result.residual_gain = constants(std::vector<float>(bias.size(), 1));
  }
  result.bias = constants(std::move(bias));
  return result;
}

}  // namespace fuseline::gpu
