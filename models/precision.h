// From `--precision` to the type that a model computes in.
#pragma once

#include <string_view>

#include "kernels/include/backend.h"

namespace fuseline {

// `auto` is the device's default, but bf16 in place of fp16 for a checkpoint stored in bf16, whose
// activations need not fit fp16's range. Throws kInvalidArgument or kUnsupported, with the device's choices.
// Names may be in any case, or those of torch's types.
DType choose_precision(std::string_view typed, const DeviceInfo& device, DType stored = DType::kF32);

}  // namespace fuseline
