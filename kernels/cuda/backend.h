// The CUDA back end. This header needs no CUDA toolkit.
#pragma once

#include <memory>
#include <string>

#include "kernels/include/backend.h"

namespace fuseline {

struct GpuCount {
  int count = 0;
  std::string why_none;
};

// Needs no driver. Throws kUnavailable if there is a driver that cannot be used.
GpuCount count_cuda_gpus();

// Throws kUnsupported if this build has no kernels for the GPU.
void require_usable_cuda_gpu(int index);

std::unique_ptr<Backend> open_cuda_backend(int index, const BackendOptions& options);

}  // namespace fuseline
