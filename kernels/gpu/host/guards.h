// `BackendOptions::guarded`: finds kernels that write where they should not.
#pragma once

#include "kernels/gpu/host/plan.h"

namespace fuseline::gpu {

// Fills the plan's arena with NaN.
void poison(const Plan& plan, std::byte* arena, StreamHandle stream);

// Waits for the stream. Whether the bytes just before each buffer, and after its live rows, are still
// poisoned.
bool guards_hold(const Plan& plan, const BatchShape& shape, const std::byte* arena, StreamHandle stream);

}  // namespace fuseline::gpu
