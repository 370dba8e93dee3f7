// How a `Linear` runs in 8 bits. This arithmetic is the same on every back end.
//
// Input:   u = fma(x, factors[c], offsets[c]) in fp32, and q = to_byte(u * (top / m)), where m is the largest
//          |u| of the group that shares a scale, and at least kLeastPeak. The group's scale is m / top.
// Weights: W / factors[c], in bytes with a scale for each output. The bias makes up for the offsets.
// Result:  the sum over the groups of scale * (q . bytes), times the output's scale, plus the bias.
//
// int8 sums are exact. FP8 sums may keep as few as 14 bits, as Hopper's tensor cores do. A back end may take
// x before it is rounded to 16 bits. A group with a NaN has a NaN for its scale, but calibrated int8 has no
// place for one, and reads it as 0.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace fuseline {

enum class ByteType : uint8_t {
  kInt8,  // -127 to 127; a calibrated input may also reach -128.
  kFp8,   // E4M3, with no infinities: -448 to 448.
};

constexpr float top_of(ByteType type) { return type == ByteType::kInt8 ? 127 : 448; }

// "int8" or "fp8", as `--precision` spells them.
std::string_view byte_type_name(ByteType type);

// Rounds to nearest even, and saturates.
uint8_t to_byte(ByteType type, float value);
float from_byte(ByteType type, uint8_t byte);

// Which of an input's values share a scale.
enum class Scales : uint8_t {
  kCalibrated,  // None is measured: q = to_byte(u), so the factors must bring u into range.
  kToken,       // A row. A norm's kernel sees that much.
  kBlock,  // kScaleBlock columns of a row, or those left at its end. A GEMM's tile sees that much. int8 only.
};

constexpr int kScaleBlock = 128;
constexpr float kLeastPeak = 1e-20F;

struct Quantization {
  ByteType type = ByteType::kInt8;
  Scales scales = Scales::kToken;
  std::vector<float> factors;  // One an input column; positive. They move outliers into the weights.
  std::vector<float> offsets;  // As many. They centre the columns.
};

struct QuantizedOutput {
  float scale = 0;
  double bias = 0;  // To add to its own.
};

// Turns one output's weights into as many bytes.
QuantizedOutput quantize_weights(const Quantization& how, std::span<const float> weights, uint8_t* bytes);

}  // namespace fuseline
