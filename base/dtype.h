// Floating-point storage types, and conversion between them on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace fuseline {

enum class DType : uint8_t { kF32, kF16, kBF16 };

constexpr size_t size_of(DType type) { return type == DType::kF32 ? 4 : 2; }

// "fp32", "fp16" or "bf16", as `--precision` spells them.
std::string_view dtype_name(DType type);

// Convert `count` elements. The typed side may be unaligned; narrowing rounds to nearest even.
void to_floats(DType type, const void* from, float* to, size_t count);
void from_floats(DType type, const float* from, void* to, size_t count);

}  // namespace fuseline
