#include "kernels/gpu/host/weights.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/status.h"
#include "kernels/gpu/attention.h"
#include "kernels/gpu/gemm.h"

namespace fuseline::gpu {
namespace {

// Turns one output's weights for norm(x) into weights for x / deviation.
class NormFolder {
 public:
  explicit NormFolder(const NormWeights& norm)
      : gain_(norm.factors()), shift_(norm.offsets()), centres_(norm.subtracts_mean()) {}

  // Returns what the bias gains.
  double fold(std::vector<float>& row) const {
    const double bias = std::transform_reduce(row.begin(), row.end(), shift_.begin(), 0.0);
    std::ranges::transform(row, gain_, row.begin(), std::multiplies{});
    if (centres_) {
      const auto mean =
          static_cast<float>(std::reduce(row.begin(), row.end(), 0.0) / static_cast<double>(row.size()));
      for (float& weight : row) weight -= mean;
    }
    return bias;
  }

 private:
  std::vector<float> gain_;
  std::vector<float> shift_;
  bool centres_;
};

// Which of the GEMM's products each row of the op's matrices makes.
std::vector<int> product_order(const Linear& op) {
  int rows = 0;
  for (const LinearWeights& part : op.weights) rows += static_cast<int>(part.matrix.rows);
  const int size = op.gated ? rows : op.rotary.head_size();  // Rows half of this apart are a pair.
  std::vector<int> order(rows);
  for (int row = 0; row < rows; ++row) {
    order[row] =
        size == 0 ? row : paired_product(row / size * (size / 2) + row % (size / 2), row % size / (size / 2));
  }
  return order;
}

}  // namespace

void* DeviceWeights::allocate(size_t bytes) {
  bytes_ += bytes;
  try {
    if (fitted_) return memory_.emplace_back(allocate_on_device(bytes)).get();
  } catch (const Error& error) {
    if (!counts_on_ || error.code() != Code::kResourceExhausted) throw;
    fitted_ = false;
  }
  return nullptr;
}

void* DeviceWeights::upload(const void* data, size_t bytes) {
  void* to = allocate(bytes);
  if (!fitted_) return nullptr;
  check(GPU_API(MemcpyAsync)(to, data, bytes, GPU_API(MemcpyHostToDevice), stream_), "upload weights");
  check(GPU_API(StreamSynchronize)(stream_), "upload weights");
  return to;
}

void DeviceWeights::narrow(const std::vector<float>& row, void* to) const {
  constexpr float kLargestHalf = 65504;
  const auto large = std::ranges::find_if(row, [](float weight) { return std::abs(weight) > kLargestHalf; });
  if (type_ == DType::kF16 && large != row.end()) {
    fail(Code::kUnsupported, "a weight of {} does not fit in fp16; use --precision bf16", *large);
  }
  from_floats(type_, row.data(), to, row.size());
}

const float* DeviceWeights::constants(std::vector<float> values) {
  values.resize(values.size() + kConstantPadding);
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
  if (!weights) return {};
  return {.gain = constants(weights.factors()),
          .bias = weights.bias ? constants(weights.offsets()) : nullptr,
          .epsilon = weights.epsilon,
          .subtracts_mean = weights.subtracts_mean()};
}

NormConstants DeviceWeights::norm(const NormWeights& weights, const Quantization& then) {
  std::vector<float> gain = weights.factors();
  std::vector<float> bias = weights.offsets();
  for (size_t c = 0; c < gain.size(); ++c) {
    gain[c] *= then.factors[c];
    bias[c] = std::fma(bias[c], then.factors[c], then.offsets[c]);
  }
  return {constants(std::move(gain)), constants(std::move(bias)), weights.epsilon, weights.subtracts_mean()};
}

const float* DeviceWeights::attention_bias(const Attention& op) {
  if (!op.bias) return nullptr;
  std::vector<float> table;
  std::vector<float> row(op.bias.columns);
  for (int head = 0; head < op.heads; ++head) {
    op.bias.read_row(head, row.data());
    for (float& value : row) value /= op.scale;
    table.insert(table.end(), kBiasPadding, row.front());
    table.insert(table.end(), row.begin(), row.end());
    table.insert(table.end(), kBiasPadding, row.back());
  }
  return constants(std::move(table));
}

void DeviceWeights::pack_rotary(const Linear& op, const std::vector<int>& order, PackedLinear& packed) {
  const Rotary& rotary = op.rotary;
  const int size = rotary.head_size();
  std::vector<float> turns(packed.products);
  std::vector<float> gain(packed.products, 1);
  for (int part = 0, row = 0; part < 2; ++part) {
    const NormWeights& norm = part == 0 ? rotary.query_norm : rotary.key_norm;
    const std::vector<float> factors = norm ? norm.factors() : std::vector<float>(size, 1);
    for (int64_t r = 0; r < op.weights[part].matrix.rows; ++r, ++row) {
      turns[order[row]] = static_cast<float>(rotary.frequencies[row % (size / 2)] / (2 * std::numbers::pi));
      gain[order[row]] = factors[row % size];
    }
  }
  packed.turns = constants(std::move(turns));
  if (rotary.query_norm) packed.gain = constants(std::move(gain));
}

PackedLinear DeviceWeights::linear(const Linear& op, const NormWeights* in_norm,
                                   const NormWeights* residual_norm) {
  const int inputs = op.in.columns;
  const int element_bytes = op.quantization ? 1 : 2;
  const int row_bytes = round_up(inputs * element_bytes, kVectorBytes);
  const std::vector<int> order = product_order(op);
  const int products = round_up(static_cast<int>(order.size()), op.gated || op.rotary ? 2 * kOutputGroup : 1);
  const std::optional<NormFolder> folder =
      in_norm != nullptr ? std::optional(NormFolder(*in_norm)) : std::nullopt;

  std::vector<uint8_t> matrix(int64_t{round_up(products, kOutputGroup)} * row_bytes);
  std::vector<float> scales(products);
  std::vector<float> bias(products);
  std::vector<float> row(inputs);
  for (auto product = order.begin(); const LinearWeights& part : op.weights) {
    const std::vector<float> own_bias = part.bias ? part.bias.floats() : std::vector<float>(part.matrix.rows);
    for (int64_t r = 0; r < part.matrix.rows; ++r, ++product) {
      part.matrix.read_row(r, row.data());
      double more_bias = folder ? folder->fold(row) : 0;
      uint8_t* to = &matrix[int64_t{packed_row(*product)} * row_bytes];
      if (op.quantization) {
        const QuantizedOutput output = quantize_weights(*op.quantization, row, to);
        scales[*product] = output.scale;
        more_bias += output.bias;
      } else {
        narrow(row, to);
      }
      bias[*product] = static_cast<float>(own_bias[r] + more_bias);
    }
    part.matrix.release_pages();
  }

  PackedLinear packed = {
      .weights = {upload(matrix.data(), matrix.size()), inputs, row_bytes / element_bytes, element_bytes},
      .products = products,
      .scales = op.quantization ? constants(std::move(scales)) : nullptr,
      .positions = table(op.positions, kPeriodPadding)};
  if (op.rotary) {
    pack_rotary(op, order, packed);
  } else if (residual_norm != nullptr) {
    std::ranges::transform(bias, residual_norm->offsets(), bias.begin(), std::plus{});
    packed.gain = constants(residual_norm->factors());
  } else if (op.residual || op.positions) {
    packed.gain = constants(std::vector<float>(products, 1));
  }
  packed.bias = constants(std::move(bias));
  return packed;
}

}  // namespace fuseline::gpu
