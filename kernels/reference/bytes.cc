#include "kernels/reference/bytes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

namespace fuseline::reference {
namespace {

size_t group_size(const Quantization& how) {
  return how.scales == Scales::kBlock ? kScaleBlock : how.factors.size();
}

// The place value of the last of 14 bits that begin at the first bit of `value`.
float fourteenth_bit(float value) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0x7f800000U) * 0x1p-13F;
}

// 32 products at a time and the sum so far are aligned to the largest of them, and cut to its 14 bits. Their
// total is cut to 14 bits again. See Zhao et al., "Insights into DeepSeek-V3" (2025), section 3.1.1.
double short_dot(const float* a, const float* b, size_t count) {
  constexpr size_t kAtOnce = 32;
  float sum = 0;
  for (size_t first = 0; first < count; first += kAtOnce) {
    std::array<float, kAtOnce> products{};
    for (size_t i = 0; i < std::min(kAtOnce, count - first); ++i) products[i] = a[first + i] * b[first + i];
    // Sizes are in the order of their bits, with NaN above all.
    const auto size = [](float value) { return std::bit_cast<int32_t>(std::fabs(value)); };
    int32_t largest = size(sum);
    for (const float product : products) largest = std::max(largest, size(product));
    if (std::isnan(std::bit_cast<float>(largest))) return std::bit_cast<float>(largest);
    if (largest == 0) continue;

    const float unit = fourteenth_bit(std::bit_cast<float>(largest));
    const float units_in_one = 1 / unit;
    auto units = static_cast<int32_t>(sum * units_in_one);
    for (const float product : products) units += static_cast<int32_t>(product * units_in_one);
    sum = std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(units) * unit) & ~0x3ffU);
  }
  return sum;
}

double exact_dot(const float* a, const float* b, size_t count) {
  return std::transform_reduce(a, a + count, b, 0.0, std::plus(),
                               [](float x, float y) { return double{x * y}; });
}

}  // namespace

ByteRow input_bytes(const Quantization& how, const float* x) {
  const size_t columns = how.factors.size();
  ByteRow row{.bytes = std::vector<float>(columns)};
  for (size_t c = 0; c < columns; ++c) row.bytes[c] = std::fma(x[c], how.factors[c], how.offsets[c]);
  for (size_t first = 0; first < columns; first += group_size(how)) {
    const std::span<float> group(&row.bytes[first], std::min(group_size(how), columns - first));
    const float top = top_of(how.type);
    float peak = top;
    if (how.scales != Scales::kCalibrated) {
      peak = kLeastPeak;
      for (const float u : group) peak = std::isnan(u) ? u : std::max(peak, std::fabs(u));
    }
    for (float& u : group) u = from_byte(how.type, to_byte(how.type, u * (top / peak)));
    row.scales.push_back(peak / top);
  }
  return row;
}

ByteRow weight_bytes(const Quantization& how, std::span<const float> weights) {
  std::vector<uint8_t> bytes(weights.size());
  const QuantizedOutput output = quantize_weights(how, weights, bytes.data());
  ByteRow row{.scales = {output.scale}, .bias = output.bias};
  for (const uint8_t byte : bytes) row.bytes.push_back(from_byte(how.type, byte));
  return row;
}

void flip_largest(const Quantization& how, ByteRow& input) {
  float& largest = *std::ranges::max_element(input.bytes, {}, [&](const float& q) {
    return std::fabs(q) * input.scales[(&q - input.bytes.data()) / group_size(how)];
  });
  if (largest == 0) return;
  // FP8 keeps its sign apart, and int8 is in two's complement.
  const int step = how.type == ByteType::kInt8 && largest < 0 ? 1 : -1;
  largest = from_byte(how.type, to_byte(how.type, largest) + step);
}

double multiply(const Quantization& how, const ByteRow& input, const ByteRow& weights, bool short_sums) {
  const auto dot = short_sums && how.type == ByteType::kFp8 ? short_dot : exact_dot;
  double sum = 0;
  for (size_t group = 0; group < input.scales.size(); ++group) {
    const size_t first = group * group_size(how);
    const size_t count = std::min(group_size(how), input.bytes.size() - first);
    sum += input.scales[group] * dot(&input.bytes[first], &weights.bytes[first], count);
  }
  return sum * weights.scales.front() + weights.bias;
}

}  // namespace fuseline::reference
