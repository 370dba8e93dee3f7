// What launching a kernel takes on NVIDIA's GPUs.
#pragma once

#include "kernels/gpu/launch.h"

namespace fuseline::gpu {

constexpr int kLanes = 32;

// Compute capabilities, as 89 for 8.9.
constexpr int kFirstWithFp8 = 89;
constexpr int kFirstWithChaining = 90;

constexpr int kReservedBytes = 1024;  // Of shared memory, which the system takes for each block.

void enqueue_kernel(const Launch& launch, const Grid& grid, const void* kernel, void** args);

}  // namespace fuseline::gpu
