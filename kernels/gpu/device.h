// What the shared host code asks each vendor about a GPU.
#pragma once

#include "kernels/gpu/launch.h"
#include "kernels/include/backend.h"

namespace fuseline::gpu {

struct Gpu {
  DeviceInfo info;
  Launch launch;  // With the fields that describe the GPU.
};

// Describes a GPU of this machine, and makes it the thread's current one.
Gpu select_gpu(int index, CudaKernels kernels = CudaKernels::kAuto);

int lanes_of_current_gpu();

}  // namespace fuseline::gpu
