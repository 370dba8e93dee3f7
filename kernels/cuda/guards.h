// `BackendOptions::guarded`: finds kernels that write where they should not.
#pragma once

#include "kernels/cuda/plan.h"

namespace fuseline::gpu {

// Fills the plan's arena with NaN.
void poison(const Plan& plan, std::byte* arena, cudaStream_t stream);

// Waits for the stream. Whether the bytes just before each buffer, and after its live rows, are still
// poisoned.
bool guards_hold(const Plan& plan, const BatchShape& shape, const std::byte* arena, cudaStream_t stream);

}  // namespace fuseline::gpu
