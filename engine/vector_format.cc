#include "engine/vector_format.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/dtype.h"
#include "base/status.h"

namespace fuseline {
namespace {

static_assert(std::endian::native == std::endian::little);

float largest_magnitude(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

std::string as_halves(std::span<const float> values) {
  constexpr float kRoundsToInfinity = 65520;
  if (const float largest = largest_magnitude(values); largest >= kRoundsToInfinity) {
    fail(Code::kInvalidArgument,
         "a value has magnitude {}, but fp16 ends at 65504; normalize, or ask for fp32", largest);
  }
  std::string bytes(values.size() * size_of(DType::kF16), 0);
  from_floats(DType::kF16, values.data(), bytes.data(), values.size());
  return bytes;
}

void append_int8(std::span<const float> vector, PackedVectors& packed) {
  const float largest = largest_magnitude(vector);
  packed.scales.push_back(largest / 127);
  const double factor = largest > 0 ? 127.0 / largest : 0;
  for (const float value : vector) packed.bytes.push_back(static_cast<char>(std::lrint(value * factor)));
}

void append_signs(std::span<const float> vector, PackedVectors& packed) {
  for (size_t first = 0; first < vector.size(); first += 8) {
    unsigned byte = 0;
    for (size_t i = first; i < first + 8; ++i) byte = 2 * byte + (i < vector.size() && vector[i] > 0 ? 1 : 0);
    packed.bytes.push_back(static_cast<char>(byte));
  }
}

}  // namespace

PackedVectors pack_vectors(VectorFormat format, std::span<const float> values, size_t width) {
  if (format == VectorFormat::kF32) {
    return {.bytes = std::string(reinterpret_cast<const char*>(values.data()), values.size_bytes())};
  }
  if (format == VectorFormat::kF16) return {.bytes = as_halves(values)};

  const bool int8 = format == VectorFormat::kInt8;
  PackedVectors packed;
  packed.bytes.reserve(int8 ? values.size() : values.size() / 8 + 1);
  if (int8 && width == 0) packed.scales = {0};
  for (; !values.empty(); values = values.subspan(width)) {
    (int8 ? append_int8 : append_signs)(values.first(width), packed);
  }
  return packed;
}

}  // namespace fuseline
