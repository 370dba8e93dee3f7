// What this build can run on one NVIDIA GPU.
#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/gpu/device.h"

namespace fuseline::gpu {

// Compute capabilities are written as 89 for 8.9.
struct Hardware {
  std::string name;
  int capability = 0;
  int code = 0;  // What the code that the driver takes from this build was made for; 0 if there is none.
  int multiprocessors = 0;
  int shared_bytes = 0;  // Of each.
};

// Throws kUnsupported if this build has no kernels for it. Needs no driver.
Gpu describe_gpu(int index, const Hardware& hardware, CudaKernels kernels);

// `Hardware::code` of the current GPU.
int capability_of_code();

}  // namespace fuseline::gpu
