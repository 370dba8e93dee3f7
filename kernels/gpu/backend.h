// The GPU back end of this build: CUDA's, HIP's or none. This header needs no toolkit.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kernels/include/devices.h"

namespace fuseline {

std::optional<DeviceKind> built_gpu_kind();

struct GpuCount {
  int count = 0;
  std::string why_none;
};

// Needs no driver. Throws kUnavailable if there is a driver that cannot be used.
GpuCount count_gpus();

// Throws kUnsupported if this build has no kernels for the GPU.
void require_usable_gpu(int index);

std::unique_ptr<Backend> open_gpu_backend(int index, const BackendOptions& options);

}  // namespace fuseline
