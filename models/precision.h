// From `--precision` to the type that a model computes in.
#pragma once

#include <optional>
#include <string_view>

#include "kernels/include/backend.h"

namespace fuseline {

// `auto` is the device's default, but bf16 in place of fp16 for a checkpoint stored in bf16, whose
// activations need not fit fp16's range. Throws kInvalidArgument or kUnsupported, with the device's choices.
// Names may be in any case, or those of torch's types. With int8 and fp8 it is the type of all that is not in
// 8 bits, which is that of `auto`.
DType choose_precision(std::string_view typed, const DeviceInfo& device, DType stored = DType::kF32);

// Absent unless `typed` is int8 or fp8, and the device has that.
std::optional<ByteType> choose_byte_type(std::string_view typed, const DeviceInfo& device);

}  // namespace fuseline
