#include "base/dtype.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace fuseline {
namespace {

// Both fp16 conversions let the FPU do the rounding and the subnormals, so they need no F16C.
float widen_f16(uint16_t bits) {
  const uint32_t sign = static_cast<uint32_t>(bits & 0x8000U) << 16;
  const uint32_t rest = bits & 0x7fffU;
  if (rest >= 0x7c00U) return std::bit_cast<float>(sign | 0x7f800000U | (rest << 13));
  const float value =
      rest < 0x400U ? static_cast<float>(rest) * 0x1p-24F : std::bit_cast<float>((rest << 13) + (112U << 23));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(value));
}

uint16_t narrow_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000U;
  const uint32_t rest = bits & 0x7fffffffU;
  if (rest > 0x7f800000U) return sign | 0x7e00U;
  if (rest >= 0x47800000U) return sign | 0x7c00U;
  // Below 2^-14, adding 0.5 leaves the value in units of 2^-24 in the low bits.
  if (rest < 0x38800000U) return sign | (std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) - 0x3f000000U);
  return sign | ((rest - (112U << 23) + 0xfffU + ((rest >> 13) & 1U)) >> 13);
}

float widen_bf16(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

uint16_t narrow_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16) | 0x40U;
  return (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
}

template <float (*kWiden)(uint16_t)>
void widen(const void* from, float* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(from) + 2 * i, 2);
    to[i] = kWiden(bits);
  }
}

template <uint16_t (*kNarrow)(float)>
void narrow(const float* from, void* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const uint16_t bits = kNarrow(from[i]);
    std::memcpy(static_cast<char*>(to) + 2 * i, &bits, 2);
  }
}

}  // namespace

std::string_view dtype_name(DType type) {
  if (type == DType::kF32) return "fp32";
  return type == DType::kF16 ? "fp16" : "bf16";
}

void to_floats(DType type, const void* from, float* to, size_t count) {
  if (type == DType::kF16) {
    widen<widen_f16>(from, to, count);
  } else if (type == DType::kBF16) {
    widen<widen_bf16>(from, to, count);
  } else if (count > 0) {
    std::memcpy(to, from, count * sizeof(float));
  }
}

void from_floats(DType type, const float* from, void* to, size_t count) {
  if (type == DType::kF16) {
    narrow<narrow_f16>(from, to, count);
  } else if (type == DType::kBF16) {
    narrow<narrow_bf16>(from, to, count);
  } else if (count > 0) {
    std::memcpy(to, from, count * sizeof(float));
  }
}

}  // namespace fuseline
