#include "kernels/include/quantization.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace fuseline {
namespace {

// A sum with it has no fraction, and holds the rounded value in its low bits.
constexpr float kRounder = 0x1.8p23F;

uint8_t to_int8(float value) {
  return std::bit_cast<uint32_t>((std::isnan(value) ? 0 : std::clamp(value, -128.0F, 127.0F)) + kRounder);
}

uint8_t to_fp8(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 24 & 0x80U;
  if (std::isnan(value)) return 0x7fU;
  const float size = std::min(std::fabs(value), top_of(ByteType::kFp8));
  if (size < 0x1p-6F) return sign | (std::bit_cast<uint32_t>(size * 0x1p9F + kRounder) & 0xfU);  // Subnormal.
  const auto bits = std::bit_cast<uint32_t>(size);
  return sign | (bits - (120U << 23) + 0x7ffffU + (bits >> 20 & 1U)) >> 20;
}

float from_fp8(uint8_t byte) {
  const uint32_t rest = byte & 0x7fU;
  if (rest == 0x7fU) return std::numeric_limits<float>::quiet_NaN();
  const float size =
      rest < 8 ? static_cast<float>(rest) * 0x1p-9F : std::bit_cast<float>((rest << 20) + (120U << 23));
  return byte == rest ? size : -size;
}

}  // namespace

std::string_view byte_type_name(ByteType type) { return type == ByteType::kInt8 ? "int8" : "fp8"; }

uint8_t to_byte(ByteType type, float value) {
  return type == ByteType::kInt8 ? to_int8(value) : to_fp8(value);
}

float from_byte(ByteType type, uint8_t byte) {
  return type == ByteType::kInt8 ? static_cast<float>(static_cast<int8_t>(byte)) : from_fp8(byte);
}

QuantizedOutput quantize_weights(const Quantization& how, std::span<const float> weights, uint8_t* bytes) {
  float peak = kLeastPeak;
  double bias = 0;
  for (size_t c = 0; c < weights.size(); ++c) {
    const float weight = weights[c] / how.factors[c];
    peak = std::max(peak, std::fabs(weight));
    bias -= double{weight} * how.offsets[c];
  }
  const float inverse = top_of(how.type) / peak;
  for (size_t c = 0; c < weights.size(); ++c)
    bytes[c] = to_byte(how.type, weights[c] / how.factors[c] * inverse);
  return {peak / top_of(how.type), bias};
}

}  // namespace fuseline
