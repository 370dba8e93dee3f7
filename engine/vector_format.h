// Vectors in fewer bits. Each is packed alone, so none depends on its batch mates.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace fuseline {

enum class VectorFormat : uint8_t {
  kF32,     // Little-endian, as is kF16.
  kF16,     // Rounded to nearest even.
  kInt8,    // round(value / scale), where the scale takes the vector's largest magnitude to 127.
  kBinary,  // value > 0, from each byte's highest bit down. A vector is filled to whole bytes with 0.
};

struct PackedVectors {
  std::string bytes;
  std::vector<float> scales;  // For kInt8, one a vector.
};

// `values` is [vectors, width], and finite; a width of 0 is one empty sparse vector. Throws kInvalidArgument
// for one beyond the range of fp16.
PackedVectors pack_vectors(VectorFormat format, std::span<const float> values, size_t width);

}  // namespace fuseline
